"""Reads tokens and certificates."""

import os
from pathlib import Path

from .arrays import StrPath
from .errors import InvalidArgument

TOKEN_VARIABLE = "PARAMSERVE_TOKEN"
READ_TOKEN_VARIABLE = "PARAMSERVE_READ_TOKEN"
_MAX_FILE_BYTES = 1 << 20


def token_or(token: str | None, variable: str) -> str | None:
    """Returns `token` if given, and otherwise the value of the environment `variable`."""
    return os.environ.get(variable) if token is None else token


def pem(source: StrPath | None) -> str | None:
    """Returns the PEM text of `source`, which is either that text or a file's path."""
    if source is None or (isinstance(source, str) and "-----BEGIN" in source):
        return source
    try:
        with Path(source).open(encoding="utf-8-sig") as file:
            return file.read(_MAX_FILE_BYTES)
    except (OSError, UnicodeError) as error:
        raise InvalidArgument(f"cannot read a certificate or a key: {error}") from None


def identity(certificate: StrPath | None, key: StrPath | None) -> list[str | None] | None:
    """Returns a certificate and its key as PEM text, or None if neither is given."""
    if (certificate is None) != (key is None):
        raise InvalidArgument("tls_cert and tls_key need each other")
    return None if certificate is None else [pem(certificate), pem(key)]
