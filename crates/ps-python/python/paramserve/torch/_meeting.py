"""Lets the ranks of a job find rank 0's server through the launcher's key-value store.

The store may still hold entries from an earlier attempt of the job. Each rank therefore identifies
itself by a new certificate, and accepts only an invitation addressed to that certificate.
"""

import functools
import hashlib
import itertools
import json
import os
import socket
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, TypeVar

from torch import distributed
from torch.distributed.rendezvous import rendezvous

from .. import _native
from .._base.errors import failure

# A fixed name for the server's certificate, so that the certificate is valid on any host.
CERTIFICATE_NAME = "rank-0"
# Numbers the `connect` calls, which all ranks make in the same order, to give each its own keys.
_CALLS = itertools.count()
_POLL_SECONDS = 0.02
_T = TypeVar("_T")


class Guest(NamedTuple):
    certificate: str
    #: Identifies the host. Ranks with equal values can reach each other on loopback.
    machine: str


class Invitation(NamedTuple):
    address: str
    #: The server's certificate, if rank 0 generated it.
    certificate: str | None
    needs_certificate: bool


def rank_and_world() -> tuple[int, int]:
    if _has_process_group():
        return distributed.get_rank(), distributed.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


class Meeting:
    """One rank's side of the rendezvous."""

    def __init__(self, timeout: float) -> None:
        if _has_process_group():
            store = distributed.distributed_c10d._get_default_store()
        else:
            store, _, _ = next(rendezvous("env://", timeout=timedelta(seconds=timeout)))
        self._store, self._prefix = store, f"paramserve/{next(_CALLS)}/"
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self.certificate, self.key = _native.self_signed(f"rank-{rank_and_world()[0]}")
        self.host = os.environ.get("MASTER_ADDR") or socket.gethostname()

    def gather(self, world: int) -> list[Guest]:
        """On rank 0, waits until every other rank has announced itself."""
        self._post("host", _name(self.certificate))
        keys = {rank: f"{_name(self.certificate)}/{rank}" for rank in range(1, world)}
        return [
            Guest(
                *json.loads(self._wait_for(f"rank {rank}", functools.partial(self._look_up, key)))
            )
            for rank, key in keys.items()
        ]

    def is_one_host(self, guests: Sequence[Guest]) -> bool:
        return {guest.machine for guest in guests} == {_machine()}

    def invite(
        self,
        guests: Sequence[Guest],
        address: str,
        *,
        has_certificate: bool,
        needs_certificate: bool,
    ) -> None:
        invitation = Invitation(
            address, self.certificate if has_certificate else None, needs_certificate
        )
        for guest in guests:
            self._post(_name(guest.certificate), json.dumps(invitation))

    def attend(self, rank: int) -> Invitation:
        """On any other rank, waits until rank 0 has started its server."""

        def ask() -> str | None:
            if host := self._look_up("host"):
                self._post(f"{host}/{rank}", json.dumps(Guest(self.certificate, _machine())))
            return self._look_up(_name(self.certificate))

        return Invitation(*json.loads(self._wait_for("the server of rank 0", ask)))

    def _post(self, key: str, value: str) -> None:
        self._store.set(self._prefix + key, value)

    def _look_up(self, key: str) -> str | None:
        key = self._prefix + key
        return self._store.get(key).decode() if self._store.check([key]) else None

    def _wait_for(self, what: str, attempt: Callable[[], _T | None]) -> _T:
        while (result := attempt()) is None:
            if time.monotonic() > self._deadline:
                raise failure(
                    "timed_out",
                    f"waited {self._timeout:g} s for {what}; every rank must call connect()",
                )
            time.sleep(_POLL_SECONDS)
        return result


def _has_process_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _name(certificate: str) -> str:
    return hashlib.sha256(certificate.encode()).hexdigest()


def _machine() -> str:
    """Identifies this host by name, boot id and network namespace.

    The name alone is not enough, because containers and cloned machines may share it.
    """
    boot, network = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/net")
    return socket.gethostname() + (
        boot.read_text() + os.readlink(network) if network.exists() else ""
    )
