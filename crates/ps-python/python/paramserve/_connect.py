"""Reaches servers in other processes."""

from collections.abc import Sequence

from . import _native
from ._base.arrays import StrPath, to_json
from ._client import Client, Role
from ._base.credentials import TOKEN_VARIABLE, identity, pem, token_or


def connect(
    address: str | Sequence[str],
    worker: str | None = None,
    *,
    role: Role = "work",
    timeout: float = 60.0,
    compression: str | None = None,
    token: str | None = None,
    tls_ca: StrPath | None = None,
    tls_cert: StrPath | None = None,
    tls_key: StrPath | None = None,
    server_name: str | None = None,
    insecure: bool = False,
    wait: float = 0.0,
) -> Client:
    """Connects to "HOST:PORT", or to several servers, given as a list or with commas.

    Args:
        worker: Its name, which no other worker may have. Default: a unique one.
        role: "work" joins, so that sync steps wait for it. A "guest" can also create and edit
            tables but never joins, and "read" only reads.
        timeout: The seconds that each call may wait.
        compression: "f16", "bf16", "int8" or such as "topk:0.05", for every gradient it pushes.
        token: Default: the variable PARAMSERVE_TOKEN.
        tls_ca: Turns on TLS, and is the one certificate that it trusts: a file, or PEM text.
        tls_cert, tls_key: A client certificate, if the server asks for one.
        server_name: The name in the server's certificate, if that is not its host.
        insecure: Allows sending the token to another host without TLS.
        wait: The seconds to keep trying a server that is not up yet.
    """
    addresses = address.split(",") if isinstance(address, str) else address
    settings = {
        "addresses": [one.strip() for one in addresses],
        "token": token_or(token, TOKEN_VARIABLE),
        "tls_ca": pem(tls_ca),
        "identity": identity(tls_cert, tls_key),
        "server_name": server_name,
        "insecure": insecure,
        "wait": wait,
    }
    return Client(_native.Link(to_json(settings)), worker, role, timeout, compression)
