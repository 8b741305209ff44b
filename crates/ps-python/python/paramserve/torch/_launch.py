"""Starts or finds the server of a multi-process PyTorch job."""

import os
import time
import warnings
from typing import Any

from .. import Client, InvalidArgument, Server
from .. import connect as connect_to
from .._base.arrays import StrPath
from .._base.credentials import TOKEN_VARIABLE, token_or
from ._meeting import CERTIFICATE_NAME, Meeting, rank_and_world

_ADDRESS_VARIABLE = "PARAMSERVE_SERVER"
_CLIENT_OPTIONS = ("token", "insecure")


def connect(
    *,
    timeout: float = 60.0,
    compression: str | None = None,
    tls_ca: StrPath | None = None,
    server_name: str | None = None,
    **server_options: Any,
) -> Client:
    """Joins the job's server as the worker "rank-N", starting the server if necessary.

    If the environment variable PARAMSERVE_SERVER holds an address, or several separated by commas,
    every rank connects there. Otherwise rank 0 starts a `paramserve.Server` with `server_options`.
    By default this server is sync over all ranks. It keeps running after rank 0 closes its client,
    until the other ranks have left.

    Ranks come from the default process group if there is one, and otherwise from `torchrun`.
    Without either, the job has a single process.

    On one host, the server listens on loopback. Across hosts, it uses TLS with a new certificate
    and accepts clients that present PARAMSERVE_TOKEN. If no token is set, it accepts only the job's
    ranks, identified by client certificates. No secret passes through the launcher's store. If you
    pass your own `tls_cert`, it requires a token, must be valid for MASTER_ADDR or `server_name`,
    and is also the default `tls_ca`.
    """
    rank, world = rank_and_world()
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

    meeting = Meeting(timeout) if world > 1 else None
    has_token = token_or(server_options.get("token"), TOKEN_VARIABLE) is not None
    if meeting is not None and rank > 0:
        invitation = meeting.attend(rank)
        if invitation.certificate is not None:
            options.update(tls_ca=invitation.certificate, server_name=CERTIFICATE_NAME)
        if invitation.needs_certificate:
            options.update(tls_cert=meeting.certificate, tls_key=meeting.key)
        return connect_to(invitation.address, worker, **options)

    if server_options.setdefault("consistency", "sync") in ("sync", "rounds"):
        server_options.setdefault("workers", world)
    guests = meeting.gather(world) if meeting else []
    is_one_host = meeting is None or meeting.is_one_host(guests)
    is_ours = not (is_one_host or options["tls_ca"] or server_options.get("insecure"))
    if meeting is not None and is_ours:
        server_options.update(tls_cert=meeting.certificate, tls_key=meeting.key)
        if not has_token:
            server_options["tls_client_ca"] = "".join(guest.certificate for guest in guests)
    server = Server(**{"listen": "127.0.0.1:0" if is_one_host else "0.0.0.0:0", **server_options})
    client = server.connect(worker, timeout=timeout, compression=compression)
    if meeting is not None and server.address is not None:
        host = "127.0.0.1" if is_one_host and options["tls_ca"] is None else meeting.host
        address = f"{f'[{host}]' if ':' in host else host}:{server.address.rpartition(':')[2]}"
        meeting.invite(
            guests, address, has_certificate=is_ours, needs_certificate=is_ours and not has_token
        )
    server._on_close.append(lambda: _outlive(server, world, timeout, meeting))
    client._on_close.insert(0, server.close)
    return client


def _outlive(server: Server, world: int, timeout: float, _meeting: object) -> None:
    """Waits until all ranks have joined and left, or none has pushed or pulled for `timeout`.

    `_meeting` is passed to keep the rendezvous store alive, since rank 0 may be hosting it.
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
