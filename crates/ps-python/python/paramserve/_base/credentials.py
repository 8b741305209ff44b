"""Reads tokens and certificates."""

import os
from pathlib import Path

from .arrays import StrPath
from .errors import InvalidArgument

TOKEN_VARIABLE = "PARAMSERVE_TOKEN"
READ_TOKEN_VARIABLE = "PARAMSERVE_READ_TOKEN"
_MAX_FILE_BYTES = 1 << 20


def token_or(token: str | None, variable: str) -> str | None:
    """The token that was given, and otherwise the environment's."""
    return os.environ.get(variable) if token is None else token


def pem(source: StrPath | None) -> str | None:
    """`source` is PEM text, or a file of it."""
    if source is None or (isinstance(source, str) and "-----BEGIN" in source):
        return source
    try:
        with Path(source).open(encoding="utf-8-sig") as file:
            return file.read(_MAX_FILE_BYTES)
    except (OSError, UnicodeError) as error:
        raise InvalidArgument(f"cannot read a certificate or a key: {error}") from None


def identity(certificate: StrPath | None, key: StrPath | None) -> list[str | None] | None:
    """Both in PEM, or neither."""
    if (certificate is None) != (key is None):
        raise InvalidArgument("tls_cert and tls_key need each other")
    return None if certificate is None else [pem(certificate), pem(key)]
