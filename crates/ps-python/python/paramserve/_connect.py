"""Connects to servers in other processes."""

from collections.abc import Sequence

from . import _native
from ._base.arrays import StrPath, to_json
from ._base.credentials import TOKEN_VARIABLE, identity, pem, token_or
from ._client import Client, Role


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
    """Connects to one or more running servers, and returns a client.

    Args:
        address: "HOST:PORT". For several servers, a list or a comma-separated string. Write
            "PRIMARY|STANDBY" for a server with standbys, and the client uses whichever leads.
        worker: The worker's name, which must be unique. Default: a generated name.
        role: "work" joins as a member, so sync steps wait for this client. "guest" never joins, but
            can create and edit tables. "read" can only read.
        timeout: The timeout of each call, in seconds.
        compression: The compression of pushed gradients: "f16", "bf16", "int8", or top-k with a
            fraction, such as "topk:0.05".
        token: The server's token. Default: the environment variable PARAMSERVE_TOKEN.
        tls_ca: Enables TLS and trusts only this certificate, given as a path or as PEM text.
        tls_cert, tls_key: The client certificate and its key, if the server requires them.
        server_name: The name in the server's certificate, if it differs from the host name.
        insecure: Allows sending the token to another host without TLS.
        wait: How long to keep retrying a server that is not up yet, in seconds.
    """
    addresses = address.split(",") if isinstance(address, str) else address
    settings = {
        "token": token_or(token, TOKEN_VARIABLE),
        "tls_ca": pem(tls_ca),
        "identity": identity(tls_cert, tls_key),
        "server_name": server_name,
        "insecure": insecure,
        "wait": wait,
    }
    link = _native.Link([one.strip() for one in addresses], to_json(settings))
    return Client(link, worker, role, timeout, compression)
