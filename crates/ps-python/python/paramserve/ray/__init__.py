"""Runs servers as Ray actors.

Ray places and restarts the servers, and an actor stores which of them lead. Tensors travel over paramserve's own connections.
"""

import contextlib
import itertools
import os
import secrets
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .. import Client, Error, InvalidArgument, Server, _native, connect
from .._base.arrays import StrPath
from .._base.errors import failure
from .._client import Role
from . import _folders, _roles

__all__ = ["Servers", "start"]

# A fixed name for the certificate, so that the certificate is valid on any node.
_NAME = "paramserve"
_WATCH_SECONDS = 1.0
_LEAVE_SECONDS = 5.0


class _Server(Server):
    def __init__(self, options: dict[str, Any], arbiter: _roles.Arbiter | None) -> None:
        self._arbiter, host = arbiter, ray.util.get_node_ip_address()
        super().__init__(f"[{host}]:0" if ":" in host else f"{host}:0", **options)


class _Actor:
    def __init__(self, options: dict[str, Any], arbiter: _roles.Arbiter | None) -> None:
        self._server = _Server(options, arbiter)
        threading.Thread(target=self._die_on_failure, daemon=True).start()

    def _die_on_failure(self) -> None:
        """Exits if the server fails, because Ray restarts an actor only when its process ends."""
        try:
            self._server.wait()
        except Error as error:
            print(f"paramserve: {error}", file=sys.stderr, flush=True)
            os._exit(1)

    def address(self) -> str | None:
        return self._server.address

    def close(self) -> None:
        self._server.close()


@dataclass(frozen=True)
class Servers:
    """A handle on the servers from `start`. Pass it to tasks, actors and Ray Train workers.

    The handle contains the servers' token. The servers run until `stop` or until the driver exits.
    """

    actors: Sequence[Any]
    """Each server's Ray actor, and after those the actors that were started as their standbys."""
    _credentials: dict[str, Any] = field(repr=False)
    _registry: Any = field(default=None, repr=False)

    def connect(
        self,
        worker: str | None = None,
        *,
        role: Role = "work",
        timeout: float = 60.0,
        compression: str | None = None,
    ) -> Client:
        """Returns a client of all the servers. It follows restarts and promotions."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                addresses = self.addresses(max(deadline - time.monotonic(), 0.1))
                client = connect(
                    addresses,
                    worker,
                    role=role,
                    timeout=timeout,
                    compression=compression,
                    **self._credentials,
                )
                break
            except Error as error:
                # A server may have died since it gave its address.
                if error.kind != "unreachable" or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
        threading.Thread(
            target=self._follow, args=[weakref.ref(client)], name="paramserve-ray", daemon=True
        ).start()
        return client

    def addresses(self, timeout: float = 60.0) -> list[str]:
        """Returns each server's current address, waiting for servers that are still starting.

        With standbys, each address has the form "PRIMARY|STANDBY".
        """
        if self._registry is not None:
            return [standing.address for standing in self._survey(timeout)]
        return list(_get([actor.address.remote() for actor in self.actors], timeout))

    def stop(self, timeout: float = 600.0) -> None:
        """Stops the servers. Each server with a storage folder first writes a checkpoint."""
        actors, failures = list(self.actors), []
        if self._registry is not None:
            with contextlib.suppress(Error):  # The servers have been stopped before.
                # The standbys leave first, so that each primary's folder can start on its own.
                standings = self._survey(timeout)
                seats = enumerate(int(not standing.primary) for standing in standings)
                standbys = [actors[seat * len(standings) + index] for index, seat in seats]
                failures += _close(standbys, timeout)
                actors = [actor for actor in actors if actor not in standbys]
                self._wait_for(lambda standing: not standing.has_standby, _LEAVE_SECONDS)
        failures += _close(actors, timeout)
        if self._registry is not None:
            ray.kill(self._registry)
        if failures:
            raise failure(
                "file", f"a server's last checkpoint failed: {failures[0]}"
            ) from failures[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _survey(self, timeout: float) -> list[_roles.Standing]:
        return list(_get(self._registry.survey.remote(), timeout))

    def _wait_for(self, holds: Callable[[_roles.Standing], bool], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while (
            not (is_met := all(map(holds, self._survey(timeout)))) and time.monotonic() < deadline
        ):
            time.sleep(0.05)
        return is_met

    def _follow(self, reference: "weakref.ref[Client]") -> None:
        """Asks Ray for the new address of each server that may have moved, until the client closes."""
        while (link := getattr(reference(), "_link", None)) is not None:
            try:
                for server, (is_connected, _) in enumerate(link.states()):
                    if self._registry is not None and ray.is_initialized():
                        standings = ray.get(self._registry.survey.remote(), timeout=10)
                        link.redirect(server, standings[server].address)
                    elif not is_connected and ray.is_initialized():
                        link.redirect(
                            server, ray.get(self.actors[server].address.remote(), timeout=10)
                        )
            except Error:
                return
            except RayError:
                pass  # If the server stays down, the client's own calls report the error.
            del link
            time.sleep(_WATCH_SECONDS)


def start(
    servers: int = 1,
    *,
    dir: StrPath | None = None,
    shared_storage: bool = False,
    standby: bool = False,
    nodes: Sequence[str] | None = None,
    num_cpus: float = 0,
    insecure: bool = False,
    timeout: float = 120.0,
    **options: Any,
) -> Servers:
    """Starts servers that share one model, spread over the nodes of the Ray cluster.

    The servers use TLS with a new certificate and token, which only the returned handle holds.

    Args:
        servers: The number of servers.
        dir: Server `i` stores its state in `dir/server-i` on its node, and restarts from that
            folder if it dies. A later job starts each server on the node that has its folder, and
            fails if it cannot. Without `dir`, servers are not restarted, as their state is lost.
        shared_storage: Declares that every node sees the same `dir`, on a file system with working
            locks and fsync. Only then can a server restart on another node.
        standby: Gives each server a standby on another node, which takes over if the server dies
            or its node is lost. If the node is still there, the server restarts as the standby.
        nodes: The ids of the nodes to use, assigned round-robin. Default: all live nodes.
        num_cpus: The number of CPUs that Ray reserves for each server.
        insecure: Disables the token and TLS.
        timeout: How long to wait for the servers to start, in seconds.
        options: Passed to `paramserve.Server`.
    """
    if servers < 1 or (shared_storage and dir is None):
        raise InvalidArgument("start needs at least 1 server, and shared_storage needs a dir")
    if shared_storage and standby:
        raise InvalidArgument("with standby=True no server moves, so leave out shared_storage")
    if taken := options.keys() & {
        "listen",
        "token",
        "tls_cert",
        "tls_key",
        "tls_client_ca",
        "follow",
        "etcd",
        "advertise",
    }:
        raise InvalidArgument(f"{min(taken)} is chosen for servers under Ray")
    if not ray.is_initialized():
        raise InvalidArgument("call ray.init() first")
    credentials: dict[str, Any] = {"insecure": True}
    if insecure:
        options["insecure"] = True
    else:
        certificate, key = _native.self_signed(_NAME)
        options.update(token=secrets.token_hex(32), tls_cert=certificate, tls_key=key)
        options.update({"server_name": _NAME} if standby else {})
        credentials = {"token": options["token"], "tls_ca": certificate, "server_name": _NAME}
    alive = [
        node["NodeID"]
        for node in sorted(ray.nodes(), key=lambda node: node["NodeManagerAddress"])
        if node["Alive"]
    ]
    homes = _spread(nodes or alive, servers, standby=standby)
    folder = None if dir is None else os.path.abspath(dir)
    if folder is not None:
        surveys = dict(zip(alive, _on_each(alive, timeout, _folders.survey, folder), strict=True))
        homes = _folders.place(folder, homes, surveys, is_chosen=bool(nodes))
    actors: list[Any] = []
    registry, name = None, f"paramserve-{secrets.token_hex(8)}"
    if standby:
        # The registry is on the driver's node, whose loss ends all actors anyway.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        registry = (
            ray.remote(_roles.Registry)
            .options(name=name, num_cpus=0, scheduling_strategy=here)
            .remote(servers)
        )
    restarts = -1 if standby or dir is not None else 0
    for seat, index in itertools.product(range(1 + standby), range(servers)):
        storage = {} if folder is None else {"dir": _folders.server_folder(folder, index, seat)}
        actor = ray.remote(_Actor).options(
            num_cpus=num_cpus,
            max_restarts=restarts,
            max_task_retries=restarts,
            scheduling_strategy=NodeAffinitySchedulingStrategy(
                homes[index][seat], soft=shared_storage
            ),
        )
        arbiter = _roles.Arbiter(name, index, seat) if standby else None
        actors.append(actor.remote({**storage, **options}, arbiter))
    handle = Servers(actors, credentials, registry)
    _get([actor.address.remote() for actor in actors], timeout)
    if standby and not handle._wait_for(lambda standing: standing.has_standby, timeout):
        problems = f"not every server has a primary and a standby in step after {timeout:.0f} s"
        advice = "a folder that may have taken over must be on a node that is alive"
        handle.stop()
        raise failure("timed_out", f"{problems}; {advice}")
    with handle.connect(role="guest", timeout=timeout) as client:
        if folder is not None and not any(found.folders for found in surveys.values()):
            client.checkpoint()  # Ensures that no server's folder is empty, even without a journal.
    if folder is not None:
        _on_each(alive, timeout, _folders.mark, folder, servers)
    return handle


def _spread(nodes: Sequence[str], servers: int, *, standby: bool) -> list[list[str]]:
    """Returns each server's node, and that of its standby, which is the next other node."""
    if standby and len(set(nodes)) < 2:
        raise InvalidArgument("standby=True needs two nodes, so that one can be lost")
    turns = [[*nodes[index % len(nodes) :], *nodes] for index in range(servers)]
    return [list(dict.fromkeys(turn))[: 1 + standby] for turn in turns]


def _get(calls: Any, timeout: float) -> Any:
    try:
        return ray.get(calls, timeout=timeout)
    except TimeoutError:
        message = f"Ray has not started every server within {timeout:.0f} s"
        raise failure("timed_out", message) from None
    except RayError as error:
        raise failure("unreachable", f"a server has died, or could not start: {error}") from error


def _close(actors: Sequence[Any], timeout: float) -> list[Exception]:
    """Stops `actors`, and returns the errors of their last checkpoints."""
    failures: list[Exception] = []
    for actor, closed in zip(actors, [actor.close.remote() for actor in actors], strict=True):
        try:
            ray.get(closed, timeout=timeout)
        except (RayActorError, ActorUnschedulableError):
            pass
        except RayError as error:
            failures.append(error)
        ray.kill(actor)
    return failures


def _on_each(
    nodes: Sequence[str], timeout: float, work: Callable[..., Any], *arguments: object
) -> list[Any]:
    """Runs `work` on each node, and returns the results."""
    task = ray.remote(num_cpus=0)(work)
    started = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
            *arguments
        )
        for node in nodes
    ]
    try:
        results: list[Any] = ray.get(started, timeout=timeout)
    except RayError as error:
        raise failure("unreachable", f"cannot look at the folder on every node: {error}") from error
    return results
