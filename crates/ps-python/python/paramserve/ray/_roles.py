"""Stores, in one Ray actor, which of each server's two actors leads.

The actor only keeps leases and swaps a record, as etcd would. The servers decide when to swap.
"""

import json
import time
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

import ray

_LEASE = timedelta(seconds=3)
_CALL_SECONDS = 2.0


@dataclass
class _Seat:
    """What one actor last said of itself, and when its lease ends."""

    candidate: dict[str, Any]
    expiry: float


@dataclass
class _Pair:
    revision: int = 0
    roles: dict[str, Any] | None = None
    seats: dict[int, _Seat] = field(default_factory=dict)


class Registry:
    """The actor. Each server has two seats: 0 for its first primary, and 1 for its first standby."""

    def __init__(self, servers: int) -> None:
        self._pairs = [_Pair() for _ in range(servers)]

    def poll(self, server: int, seat: int, candidate: dict[str, Any] | None) -> dict[str, Any]:
        pair, now = self._pairs[server], time.monotonic()
        if candidate is not None:
            # A claim that was decided before the other seat was taken must fail.
            pair.revision += seat not in pair.seats
            pair.seats[seat] = _Seat(candidate, now + _LEASE.total_seconds())
        elif seat in pair.seats:
            pair.seats[seat].expiry = now
        alive = [one.candidate for one in pair.seats.values() if one.expiry > now]
        return {"revision": pair.revision, "roles": pair.roles, "alive": alive}

    def swap(self, server: int, seat: int, revision: int, roles: dict[str, Any]) -> bool:
        pair = self._pairs[server]
        may_claim = len(pair.seats) == 2 and (seat == 0 or pair.seats[seat].candidate["has_state"])
        if revision != pair.revision or not (pair.roles or may_claim):
            return False
        pair.revision, pair.roles = revision + 1, roles
        return True

    def survey(self) -> list["Standing"]:
        return [Standing.of(pair) for pair in self._pairs]


@dataclass(frozen=True)
class Standing:
    """How one server's two actors stand."""

    address: str
    """Their addresses as a client takes them, with the primary's first."""
    primary: int | None
    """The primary's seat."""
    has_standby: bool

    @staticmethod
    def of(pair: _Pair) -> "Standing":
        roles = pair.roles or {}
        servers = {seat: one.candidate["server"] for seat, one in pair.seats.items()}
        leader = (seat for seat, server in servers.items() if server["id"] == roles.get("primary"))
        primary = next(leader, None)
        order = sorted(servers, key=lambda seat: seat != primary)
        address = "|".join(servers[seat]["address"] for seat in order)
        return Standing(address, primary, bool(roles.get("standbys")))


@dataclass(frozen=True)
class Arbiter:
    """One actor's calls on the registry, in the form that the native server makes them."""

    name: str
    """The registry's name. Ray could not restart an actor whose arguments had a lost handle."""
    server: int
    seat: int
    lease: timedelta = _LEASE

    @cached_property
    def registry(self) -> Any:
        return ray.get_actor(self.name)

    def poll(self, candidate: str) -> str:
        call = self.registry.poll.remote(self.server, self.seat, json.loads(candidate))
        return json.dumps(ray.get(call, timeout=_CALL_SECONDS))

    def swap(self, revision: int, roles: str) -> bool:
        call = self.registry.swap.remote(self.server, self.seat, revision, json.loads(roles))
        return bool(ray.get(call, timeout=_CALL_SECONDS))
