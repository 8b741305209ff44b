"""Starts or finds the server from the environment of `torchrun`."""

import itertools
import os
import time
import warnings
from datetime import timedelta
from typing import Any

from torch.distributed.rendezvous import rendezvous

from .. import Client, InvalidArgument, Server
from .. import connect as connect_to
from .._arrays import StrPath

_ADDRESS_VARIABLE = "PARAMSERVE_SERVER"
# Every rank makes the same calls, and each finds its own server.
_CALLS = itertools.count()
_CLIENT_OPTIONS = ("token", "insecure")


def connect(
    *,
    timeout: float = 60.0,
    compression: str | None = None,
    tls_ca: StrPath | None = None,
    server_name: str | None = None,
    **server_options: Any,
) -> Client:
    """Joins the job's server as the worker "rank-N".

    If the variable PARAMSERVE_SERVER has an address, or several with commas, that is the server.
    Otherwise rank 0 starts one with `server_options`, which are those of `paramserve.Server`. It is
    sync over all ranks by default, and outlives rank 0's client until the others have left.

    On one host it listens on loopback. For several it needs PARAMSERVE_TOKEN with `tls_cert` and
    `tls_key`, or `insecure=True`: the launcher's store is no place for a secret. The certificate must
    be for MASTER_ADDR or `server_name`, and is itself the default `tls_ca`.

    Without a launcher it is a job of one process.
    """
    rank, world = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    worker = f"rank-{rank}"
    options = {name: server_options[name] for name in _CLIENT_OPTIONS if name in server_options}
    options.update(
        timeout=timeout,
        compression=compression,
        tls_ca=tls_ca or server_options.get("tls_cert"),
        server_name=server_name,
    )
    if address := os.environ.get(_ADDRESS_VARIABLE):
        if unused := server_options.keys() - _CLIENT_OPTIONS:
            raise InvalidArgument(
                f"{_ADDRESS_VARIABLE} names a server that runs already, so {min(unused)} would do nothing"
            )
        return connect_to(address, worker, wait=timeout, **options)

    is_one_host = int(os.environ.get("LOCAL_WORLD_SIZE", "1")) == world
    host = (
        "127.0.0.1"
        if is_one_host and options["tls_ca"] is None
        else os.environ.get("MASTER_ADDR", "localhost")
    )
    store, key = (
        None,
        f"paramserve/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{next(_CALLS)}/port",
    )
    if world > 1:
        store, _, _ = next(rendezvous("env://", timeout=timedelta(seconds=timeout)))
    if rank > 0:
        assert store is not None
        return connect_to(
            f"{f'[{host}]' if ':' in host else host}:{store.get(key).decode()}", worker, **options
        )

    if server_options.setdefault("consistency", "sync") in ("sync", "rounds"):
        server_options.setdefault("workers", world)
    server = Server(**{"listen": "127.0.0.1:0" if is_one_host else "0.0.0.0:0", **server_options})
    client = server.connect(worker, timeout=timeout, compression=compression)
    if store is not None and server.address is not None:
        store.set(key, server.address.rpartition(":")[2])
    server._on_close.append(lambda: _outlive(server, world, timeout, store))
    client._on_close.insert(0, server.close)
    return client


def _outlive(server: Server, world: int, timeout: float, _store: object) -> None:
    """Waits until all ranks have come and gone, or none has pushed or pulled for `timeout`.

    The store must last as long, since rank 0 may be its host.
    """
    for own in list(server._clients):
        own._native.close()
    with server.connect(role="read") as reader:
        progress, deadline = None, 0.0
        while True:
            stats = reader.stats()
            gone = {
                worker["worker"] for worker in stats["workers"] if worker["presence"] != "member"
            }
            if not (missing := {f"rank-{rank}" for rank in range(world)} - gone):
                return
            if progress != (progress := (stats["version"], stats["weights_pulled"])):
                deadline = time.monotonic() + timeout
            elif time.monotonic() > deadline:
                return warnings.warn(
                    f"the server stops although {', '.join(sorted(missing))} did not leave",
                    stacklevel=1,
                )
            time.sleep(0.05)
