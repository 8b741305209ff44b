"""A server in this process."""

import atexit
import contextlib
import os
import re
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

from . import _native
from ._arrays import StrPath, to_json
from ._average import native_strategy
from ._client import Client, Role
from ._credentials import READ_TOKEN_VARIABLE, TOKEN_VARIABLE, identity, pem, token_or
from ._errors import InvalidArgument
from ._optimizers import Optimizer, native_optimizer

# A server runs until it is closed, even if nothing refers to it: its clients may be elsewhere.
_RUNNING: "set[Server]" = set()


class Server:
    """A parameter server on threads of this process. It runs until it is closed, or until exit.

    An option that would have no effect is refused.

    Args:
        listen: "HOST:PORT" to serve gRPC on too. Port 0 picks a free one, and `address` has it.
            Beyond loopback it needs TLS with a token or `tls_client_ca`, or `insecure`. With neither a token nor
            `insecure`, it admits only this user and root.
        http: "HOST:PORT" for Prometheus metrics and a live page.
        consistency: "async", "bounded:S", "sync" or "rounds".
        workers: For sync and rounds, how many the first step waits for.
        quorum, grace: The pushes with which a step or a round may close, and the seconds that a
            sync step then waits for the rest.
        max_staleness: Refuses a push whose table has moved on by more versions.
        delay_compensation: Divides a push's rate by 1 + this times its staleness.
        lease: The seconds that a worker may be silent before it is evicted.
        strategy, strategy_options: How rounds merge: as in `average`, such as "trimmed_mean" with
            {"trim": 0.2}; or "arithmetic", "speed", "momentum" (momentum) or "ema" (decay).
        outer: Steps the model with each round's merged change as its gradient.
        max_change: The largest norm of a node's change.
        deadline: The seconds after which a round closes with its quorum.
        sample, seed: How many nodes each round draws.
        rounds: How many rounds to run.
        dir: The folder to recover from, and to write the journal and checkpoints to.
        journal: Whether each change is synced to disk before it is acknowledged. With a folder
            it is, by default. Otherwise a crash loses all since the last checkpoint.
        checkpoint_interval, keep: The seconds between checkpoints (300), and how many stay (3).
        device, adapter: "cpu" or "gpu", and part of the adapter's name.
        shards: The threads that share each table.
        limits: Such as {"memory_bytes": 2**30}. The names are those of Rust's `Limits`.
        token, read_token: Default: the variables PARAMSERVE_TOKEN and PARAMSERVE_READ_TOKEN.
        tls_cert, tls_key, tls_client_ca: Files, or PEM text.
    """

    def __init__(
        self,
        listen: str | None = None,
        *,
        http: str | None = None,
        consistency: str = "async",
        workers: int | None = None,
        quorum: int | None = None,
        grace: float | None = None,
        max_staleness: int | None = None,
        delay_compensation: float | None = None,
        lease: float = 10.0,
        strategy: str | None = None,
        strategy_options: Mapping[str, float] | None = None,
        outer: Optimizer | None = None,
        max_change: float | None = None,
        deadline: float | None = None,
        sample: int | None = None,
        seed: int | None = None,
        rounds: int | None = None,
        dir: StrPath | None = None,
        journal: bool | None = None,
        checkpoint_interval: float | None = None,
        keep: int | None = None,
        device: Literal["cpu", "gpu"] = "cpu",
        adapter: str | None = None,
        shards: int | None = None,
        limits: Mapping[str, int] | None = None,
        token: str | None = None,
        read_token: str | None = None,
        tls_cert: StrPath | None = None,
        tls_key: StrPath | None = None,
        tls_client_ca: StrPath | None = None,
        insecure: bool = False,
    ) -> None:
        given = {
            name for name, value in locals().items() if value is not None and value is not False
        }
        _refuse_unused(given | {f"consistency={consistency!r}", f"device={device!r}"})
        if device not in ("cpu", "gpu"):
            raise InvalidArgument(f"device must be 'cpu' or 'gpu', got {device!r}")
        sync = {"workers": workers, "quorum": quorum}
        merge = {
            "strategy": native_strategy(
                strategy or "mean", strategy_options or {}, " in strategy_options"
            ),
            "outer": None if outer is None else native_optimizer(outer),
            "max_change": max_change,
        }
        draw = {"deadline": deadline, "sample": sample, "seed": seed, "rounds": rounds}
        storage = {
            "dir": dir,
            "journal": journal is None or journal,
            "checkpoint_interval": checkpoint_interval,
            "keep": keep,
        }
        service = {
            "listen": listen,
            "http": http,
            "token": token_or(token, TOKEN_VARIABLE),
            "read_token": token_or(read_token, READ_TOKEN_VARIABLE),
            "identity": identity(tls_cert, tls_key),
            "tls_client_ca": pem(tls_client_ca),
            "insecure": insecure,
        }
        settings = {
            "mode": _mode(
                consistency, {"sync": {**sync, "grace": grace}, "rounds": {**sync, **merge, **draw}}
            ),
            "max_staleness": max_staleness,
            "delay_compensation": delay_compensation,
            "lease": lease,
            "shards": shards,
            "gpu": (adapter or "") if device == "gpu" else None,
            "limits": dict(limits or {}),
            "storage": None if dir is None else storage,
            "service": None if listen is None else service,
        }
        self._native = _native.Server(to_json(settings))
        self._clients: weakref.WeakSet[Client] = weakref.WeakSet()
        self._consistency = consistency
        self._on_close: list[Callable[[], object]] = [self._native.close]
        self._address, self._http_address = self._native.addresses()
        _RUNNING.add(self)

    @property
    def address(self) -> str | None:
        """Where it serves gRPC, if it does."""
        return self._address

    @property
    def http_address(self) -> str | None:
        """Where it serves its metrics and its page, if it does."""
        return self._http_address

    def connect(
        self,
        worker: str | None = None,
        *,
        role: Role = "work",
        timeout: float = 60.0,
        compression: str | None = None,
    ) -> Client:
        """A client in this process, with the options of `paramserve.connect`."""
        client = Client(self._native.link(), worker, role, timeout, compression)
        self._clients.add(client)
        return client

    def wait(self) -> None:
        """Waits until the server is closed. If it fails first, such as on a full disk, this raises.

        A script that only serves should end with this, so that a supervisor can restart it.
        """
        while self in _RUNNING:
            with contextlib.suppress(InvalidArgument):  # Another thread has just closed it.
                self._native.check()
            time.sleep(0.1)

    def close(self) -> None:
        """Finishes what was admitted, writes a checkpoint if it has a folder, and closes its clients."""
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
    """Spreads what some stopped servers have stored over new folders for another number of them."""
    _native.reshard(sources, targets)


_SYNC, _ROUNDS = "consistency='sync'", "consistency='rounds'"
# Options, and those of which they need one.
_NEEDS = {
    f"{_SYNC} {_ROUNDS}": "workers",
    "workers quorum": f"{_SYNC} {_ROUNDS}",
    "grace": _SYNC,
    "strategy outer max_change deadline sample rounds": _ROUNDS,
    "strategy_options": "strategy",
    "seed": "sample",
    "journal checkpoint_interval keep": "dir",
    "adapter": "device='gpu'",
    "http token read_token tls_cert tls_client_ca insecure": "listen",
}


def _refuse_unused(given: set[str]) -> None:
    for options, needed in (*_NEEDS.items(), ("grace", "quorum")):
        if (unused := given.intersection(options.split())) and given.isdisjoint(needed.split()):
            raise InvalidArgument(f"{min(unused)} needs {' or '.join(needed.split())}")


def _mode(consistency: str, rules: Mapping[str, Any]) -> object:
    if consistency in rules:
        return {consistency: rules[consistency]}
    if bound := re.fullmatch(r"bounded:(\d+)", consistency):
        return {"bounded": int(bound[1])}
    if consistency != "async":
        raise InvalidArgument(
            f"consistency must be 'async', 'bounded:S', 'sync' or 'rounds', got {consistency!r}"
        )
    return consistency


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_RUNNING.clear)


@atexit.register
def _close_all() -> None:
    for server in list(_RUNNING):
        server.close()
