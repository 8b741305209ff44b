"""Runs a parameter server in this process."""

import atexit
import contextlib
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Self, Unpack

from . import _native
from ._average import native_strategy
from ._base.arrays import StrPath, check_keywords, to_json
from ._base.credentials import READ_TOKEN_VARIABLE, TOKEN_VARIABLE, identity, pem, token_or
from ._base.errors import InvalidArgument
from ._base.optimizer import native_optimizer
from ._client import Client, Role
from ._settings import ServerSettings

# Keeps each server alive until it is closed, since its only clients may be in other processes.
_RUNNING: "set[Server]" = set()


class Server:
    """A parameter server that runs on threads of this process until it is closed or Python exits.

    An option that would have no effect raises `InvalidArgument`.

    Args:
        listen: "HOST:PORT" on which to serve other processes over gRPC. Port 0 picks a free port,
            which `address` reports. A non-loopback address requires either TLS with a token or
            `tls_client_ca`, or `insecure`. With neither a token nor `insecure`, only the current
            user and root can connect.
        http: "HOST:PORT" for Prometheus metrics and a live status page.
        strategy_options: The parameters of the merge `strategy`, as in `average`, such as {"trim":
            0.2}.
        device, adapter: "cpu" or "gpu", and part of the name of the GPU adapter to use.
        limits: Resource limits, such as {"memory_bytes": 2**30}. The keys are the fields of Rust's
            `Limits`.
        token, read_token: The tokens for full and read-only access. Default: the environment
            variables PARAMSERVE_TOKEN and PARAMSERVE_READ_TOKEN.
        revoked_sites: A file that names the sites to refuse, one on each line. The server reads it
            again each second.
        tls_cert, tls_key, tls_client_ca: The server's certificate, its private key, and the
            authority that must sign client certificates. Each is a path or PEM text.
        follow: "HOST:PORT" of a server to be a read replica of. The replica presents its own token
            and certificate there, and takes the consistency mode from that server.
        standby: Makes a replica a standby, without which its primary acknowledges nothing.
        etcd, group: The URLs of etcd, separated by commas, and the name under which etcd decides
            whether this server is the primary or a standby.
        advertise: "HOST:PORT" at which others reach this replica. Default: `listen`, with the
            host's name in place of 0.0.0.0.
        tls_ca, server_name: The authority of the other servers' certificates, and the name in
            those. Default: `tls_cert`, and the host's name.
        settings: The consistency mode, storage and all other settings. See `ServerSettings`.
    """

    #: Stands in for etcd under Ray.
    _arbiter: object = None

    def __init__(
        self,
        listen: str | None = None,
        *,
        http: str | None = None,
        strategy_options: Mapping[str, float] | None = None,
        device: Literal["cpu", "gpu"] = "cpu",
        adapter: str | None = None,
        limits: Mapping[str, int] | None = None,
        token: str | None = None,
        read_token: str | None = None,
        revoked_sites: StrPath | None = None,
        tls_cert: StrPath | None = None,
        tls_key: StrPath | None = None,
        tls_client_ca: StrPath | None = None,
        insecure: bool = False,
        follow: str | None = None,
        standby: bool = False,
        etcd: str | None = None,
        group: str | None = None,
        advertise: str | None = None,
        tls_ca: StrPath | None = None,
        server_name: str | None = None,
        **settings: Unpack[ServerSettings],
    ) -> None:
        arguments = {**locals(), **settings, "device='gpu'": device == "gpu"}
        arguments["follow or etcd"] = is_replica = any(
            upstream is not None for upstream in (follow, etcd, self._arbiter)
        )
        arguments["listen or follow"] = follow if listen is None else listen
        if follow is not None and etcd is not None:
            raise InvalidArgument("follow and etcd exclude each other")
        check_keywords(settings, ServerSettings)
        if device not in ("cpu", "gpu"):
            raise InvalidArgument(f"device must be 'cpu' or 'gpu', got {device!r}")
        given = {
            name for name, value in arguments.items() if value is not None and value is not False
        }
        for options, needed in _NEEDS.items():
            if (unused := given.intersection(options.split())) and needed not in given:
                raise InvalidArgument(f"{min(unused)} needs {needed}")

        plain: dict[str, object] = {
            name: value for name, value in settings.items() if value is not None
        }
        if (strategy := settings.get("strategy")) is not None:
            plain["strategy"] = native_strategy(
                strategy.replace("-", "_"), strategy_options or {}, " in strategy_options"
            )
        if (outer := settings.get("outer")) is not None:
            plain["outer"] = native_optimizer(outer)
        service = {
            "listen": listen,
            "http": http,
            "token": token_or(token, TOKEN_VARIABLE),
            "read_token": token_or(read_token, READ_TOKEN_VARIABLE),
            "revoked_sites": None if revoked_sites is None else os.fspath(revoked_sites),
            "identity": identity(tls_cert, tls_key),
            "tls_client_ca": pem(tls_client_ca),
            "insecure": insecure,
        }
        is_reader = follow is not None and not standby
        authority = pem(tls_cert if tls_ca is None else tls_ca)
        replica = {
            "follow": follow,
            "standby": standby,
            "etcd": None if etcd is None else [etcd, group],
            "advertise": advertise,
            "link": {
                "token": (is_reader and service["read_token"]) or service["token"],
                "tls_ca": authority,
                "identity": service["identity"],
                "server_name": server_name,
                "insecure": insecure,
                "wait": 0,
            },
        }
        native = {
            "settings": plain,
            "gpu": (adapter or "") if device == "gpu" else None,
            "limits": dict(limits or {}),
            "service": None if listen is None else service,
            "replica": replica if is_replica else None,
        }
        self._native = _native.Server(to_json(native), self._arbiter)
        self._clients: weakref.WeakSet[Client] = weakref.WeakSet()
        self._consistency = settings.get("consistency") or "async"
        self._on_close: list[Callable[[], object]] = [self._native.close]
        self._address, self._http_address = self._native.addresses()
        _RUNNING.add(self)

    @property
    def address(self) -> str | None:
        """The gRPC address, or None if the server was started without `listen`."""
        return self._address

    @property
    def http_address(self) -> str | None:
        """The address of the metrics and status page, or None without `http`."""
        return self._http_address

    def connect(
        self,
        worker: str | None = None,
        *,
        role: Role = "work",
        timeout: float = 60.0,
        compression: str | None = None,
    ) -> Client:
        """Returns an in-process client. The options are as in `paramserve.connect`."""
        client = Client(self._native.link(), worker, role, timeout, compression)
        self._clients.add(client)
        return client

    def wait_until_current(self, timeout: float = 60.0) -> None:
        """Waits until a replica has caught up, and a standby is in step.

        Raises `TimedOut` after `timeout` seconds, and another error if the primary refuses.
        """
        self._native.wait_until_current(timeout)

    def promote(self, *, force: bool = False) -> None:
        """Makes this standby the primary, like `Client.promote`."""
        self._native.promote(force)

    def wait(self) -> None:
        """Blocks until the server is closed. Raises if the server fails, such as on a full disk.

        A script that only serves should end with this call, so that a failure ends the process and
        a supervisor can restart it.
        """
        while self in _RUNNING:
            with contextlib.suppress(InvalidArgument):  # Another thread has just closed the server.
                self._native.check()
            time.sleep(0.1)

    def close(self) -> None:
        """Stops the server and closes its in-process clients.

        Accepted requests finish first. A server with a storage folder writes a final checkpoint.
        """
        if self not in _RUNNING:
            return
        _RUNNING.discard(self)
        try:
            while self._on_close:
                self._on_close.pop()()
        finally:
            for client in list(self._clients):
                client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        where = f"on {self.address}" if self.address else "in this process"
        return (
            f"<paramserve.Server, {self._consistency}, {where if self in _RUNNING else 'closed'}>"
        )


def reshard(sources: Sequence[StrPath], targets: Sequence[StrPath]) -> None:
    """Redistributes the stored state of stopped servers over a different number of servers.

    `sources` has the storage folder of each old server, and `targets` a new folder for each new
    server, both in server order.
    """
    _native.reshard(sources, targets)


# Maps arguments to the argument that they require. The native module checks `ServerSettings`.
_NEEDS = {
    "strategy_options": "strategy",
    "adapter": "device='gpu'",
    "http revoked_sites tls_cert tls_client_ca etcd advertise": "listen",
    "token read_token insecure": "listen or follow",
    "standby": "follow",
    "etcd": "group",
    "group": "etcd",
    "advertise tls_ca server_name": "follow or etcd",
}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_RUNNING.clear)


@atexit.register
def _close_all() -> None:
    for server in list(_RUNNING):
        server.close()
