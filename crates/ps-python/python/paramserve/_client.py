"""The client, which pulls weights, pushes gradients and manages tables."""

import atexit
import json
import os
import secrets
import socket
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, Protocol, Self, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base.arrays import (
    Array,
    StrPath,
    as_array,
    as_keys,
    from_output,
    is_real,
    to_json,
)
from ._base.errors import CannotPickle, InvalidArgument
from ._base.optimizer import Optimizer, native_optimizer
from ._catalog import Catalog, Form
from ._messages import Read, Ticket, Update, Version
from ._rows import Init, check_table_options, init_json
from ._settings import TableOptions

Role: TypeAlias = Literal["work", "guest", "read"]

_OPEN: "weakref.WeakSet[Client]" = weakref.WeakSet()


class Checkpoint(NamedTuple):
    """A checkpoint that is safely on disk."""

    number: int
    step: int
    bytes: int


class Loaded(list[str]):
    """The names of the tables that `Client.load` has set."""

    unused: list[str]
    """The names of the file's tensors that matched no table."""


class Follower(Protocol):
    """An object that holds local copies of a client's tables, such as a PyTorch model."""

    def send_changes(self) -> None:
        """Sends local changes to the server, before the server's state is saved."""

    def expect(self, tensors: Collection[str]) -> None:
        """Creates any tables needed for `tensors`, the names in a file about to be loaded."""

    def follow(self) -> None:
        """Reloads the local copies after the server's weights have been replaced."""


class _Unchanged:
    def __repr__(self) -> str:
        return "unchanged"


_UNCHANGED = _Unchanged()


class Client:
    """A handle on a server, returned by `paramserve.connect` or `Server.connect`.

    A client is a worker, a guest or a reader, depending on its `role`. It can be shared between
    threads. It leaves the server when it is closed or garbage-collected, and at interpreter exit.
    """

    def __init__(
        self,
        link: _native.Link,
        worker: str | None,
        role: Role,
        timeout: float,
        compression: str | None,
    ) -> None:
        """@private"""
        if worker is None:
            worker = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._worker, self._role, self._timeout = str(worker), role, timeout
        self._link = link
        self._native = _native.Client(link, self.worker, role, timeout, compression)
        self._catalog = Catalog(self._native, timeout)
        self._compression = compression
        self._followers: weakref.WeakSet[Follower] = weakref.WeakSet()
        self._on_close: list[Callable[[], object]] = [link.close, self._native.close]
        self._consistency = self._native.consistency()
        _OPEN.add(self)

    @property
    def worker(self) -> str:
        """The client's worker name."""
        return self._worker

    @property
    def role(self) -> Role:
        """The client's role: "work", "guest" or "read"."""
        return self._role

    @property
    def timeout(self) -> float:
        """The timeout of each call, in seconds."""
        return self._timeout

    @property
    def consistency(self) -> str:
        """The server's consistency mode, such as "async", "bounded:2" or "sync"."""
        return self._consistency

    @property
    def step(self) -> int:
        """The step of this worker's next push, as of the server's latest response."""
        return self._native.step()

    @property
    def server_restarts(self) -> int:
        """The number of server restarts that this client has detected."""
        return sum(restarts for _, restarts in self._link.states())

    @property
    def uses_shared_memory(self) -> bool:
        """Whether large arrays travel through shared memory, to servers on this host."""
        return self._link.uses_shared_memory()

    def create_dense(self, table: str, initial: ArrayLike, optimizer: Optimizer) -> Version:
        """Creates a dense table, which is one tensor with an optimizer, and returns its version.

        The table is float32, unless `initial` is a float64 array. If the table already exists with
        the same shape and optimizer options, it keeps its values. Only the learning rate, momentum
        and weight decay may differ from the existing table's, because each step can set them.
        """
        array = as_array(initial, f'table "{table}"')
        if array.dtype != np.float64 or not hasattr(initial, "dtype"):
            array = as_array(array, f'table "{table}"', np.dtype("f4"))
        return self._create(table, array, to_json(native_optimizer(optimizer)))

    def create_buffer(self, table: str, initial: ArrayLike) -> Version:
        """Creates a buffer, which is a tensor without an optimizer, and returns its version.

        Pushes to a buffer carry values instead of gradients. A float buffer takes the mean of the
        values pushed in a step. An integer buffer is treated as a counter and merged by maximum.
        """
        array = as_array(initial, f'table "{table}"')
        if is_real(array.dtype) and not hasattr(initial, "dtype"):
            array = array.astype("f4")
        return self._create(table, array, None)

    def create_rows(
        self,
        table: str,
        dim: int,
        optimizer: Optimizer,
        *,
        init: Init = None,
        **options: Unpack[TableOptions],
    ) -> Version:
        """Creates a row table, or attaches to an existing one, and returns its version.

        The table holds rows of `dim` float32 values under any 64-bit keys. A new row is initialized
        by `init`, or to zeros by default, and uses no memory until it is pushed. For the other
        keywords, such as `expire_after`, see `TableOptions`.
        """
        check_table_options(options)
        if dim < 1:
            raise InvalidArgument(f'table "{table}": dim must be at least 1')
        stamps = self._native.create_rows(
            table, dim, init_json(init), to_json(native_optimizer(optimizer)), to_json(options)
        )
        self._catalog.forms[table] = Form(np.dtype("f4"), (dim,), True)
        return Version(stamps)

    def pull(
        self, table: str, *, out: Array | None = None, at_least: int | None = None
    ) -> tuple[Array, Version]:
        """Returns a dense table or buffer and its version. Writes into `out` if given.

        A replica waits until it has the version `at_least`, such as one that a push has returned.
        """
        return self.start_pull([Read(table, out=out, at_least=at_least)]).wait().weights[0][:2]

    def pull_rows(
        self, table: str, keys: ArrayLike, *, out: Array | None = None, at_least: int | None = None
    ) -> tuple[Array, Version]:
        """Returns the row of each key, and the table's version. Writes into `out` if given.

        `keys` may have any shape and contain duplicates. Pulling a row does not store it.
        `at_least` is as in `pull`.
        """
        return (
            self.start_pull([Read(table, keys, out=out, at_least=at_least)]).wait().weights[0][:2]
        )

    def lookup_rows(self, table: str, keys: ArrayLike) -> tuple[Array, NDArray[np.bool_], Version]:
        """Like `pull_rows`, but returns `(rows, found, version)`. `found` marks the stored rows."""
        rows, version, found, _ = (
            self.start_pull([Read(table, keys, lookup=True)]).wait().weights[0]
        )
        assert found is not None
        return rows, found, version

    def push(
        self, table: str, gradient: ArrayLike, version: int, *, lr: float | None = None
    ) -> Version:
        """Applies a gradient computed from the weights of `version`, and returns the new version.

        `lr` overrides the learning rate for this step. On a sync server, this call is the worker's
        only push of the step, and returns when the step completes.
        """
        return self.start_push([Update(table, gradient, version, lr=lr)]).wait().versions[0]

    def push_rows(
        self,
        table: str,
        keys: ArrayLike,
        gradients: ArrayLike,
        version: int,
        *,
        lr: float | None = None,
    ) -> Version:
        """Like `push`, with one gradient row per key. Gradients of duplicate keys are summed."""
        return (
            self.start_push([Update(table, gradients, version, keys=keys, lr=lr)])
            .wait()
            .versions[0]
        )

    def push_pull(
        self,
        table: str,
        gradient: ArrayLike,
        version: int,
        *,
        out: Array | None = None,
        lr: float | None = None,
    ) -> tuple[Array, Version]:
        """Pushes a gradient and returns the updated weights and their version, in one request."""
        ticket = self.start_push([Update(table, gradient, version, lr=lr)], [Read(table, out=out)])
        return ticket.wait().weights[0][:2]

    def start_pull(self, reads: Iterable[Read], *, step: int | None = None) -> Ticket:
        """Starts a consistent read of several tables, and returns a ticket to wait on.

        With `step`, the weights are prefetched for that step.
        """
        reads = list(reads)
        readings, outs = self._readings(reads)
        return Ticket(
            self._native.start_pull(readings, step), reads, outs, self._catalog.forms.clear
        )

    def start_push(
        self,
        updates: Iterable[Update],
        then_pull: Iterable[Read] = (),
        *,
        weight: float = 1.0,
        max_norm: float | None = None,
        step: int | None = None,
        compute_time: float | None = None,
        metrics: Mapping[str, float] | None = None,
    ) -> Ticket:
        """Starts a push to several tables, and returns a ticket to wait on.

        The push is applied completely and exactly once, or not at all.

        Args:
            updates: The gradients. An empty push only lets a sync step complete.
            then_pull: Reads to perform after the push, in the same request.
            weight: The weight of this push in the mean of a sync step or a round. With 0 and no
                updates, the push sits a round out.
            max_norm: Clips the combined norm of all the push's gradients to this value.
            step: The step that the push is for. Default: this worker's current step.
            compute_time: The time spent computing, in seconds, for rounds weighted by speed.
            metrics: In rounds, figures such as a loss, whose weighted means the server keeps.
        """
        native = [self._catalog.update(update) for update in updates]
        reads = list(then_pull)
        readings, outs = self._readings(reads)
        return Ticket(
            self._native.start_push(
                native, readings, step, (weight, max_norm, compute_time, dict(metrics or {}))
            ),
            reads,
            outs,
            self._catalog.forms.clear,
        )

    def evaluate(
        self, metrics: Mapping[str, float], *, weight: float = 1.0, step: int | None = None
    ) -> None:
        """In rounds, reports what this worker has measured of the global model on its own data.

        `step` is the step at which the model was pulled, by default that of the latest answer. The
        weighted means over all workers are the `evaluation` of the round before, in `stats()`.
        """
        self._native.evaluate(self.step if step is None else step, weight, dict(metrics))

    def assign(self, table: str, values: ArrayLike) -> Version:
        """Sets the values of a dense table or buffer, and resets any optimizer state."""
        return Version(self._native.edit(table, *self._catalog.values(table, None, values)))

    def assign_rows(self, table: str, keys: ArrayLike, rows: ArrayLike) -> Version:
        """Sets the row of each key and resets its optimizer state. The keys must be distinct."""
        return Version(self._native.edit(table, *self._catalog.values(table, as_keys(keys), rows)))

    def delete_rows(self, table: str, keys: ArrayLike) -> Version:
        """Deletes the rows of `keys`, and frees their memory."""
        return Version(self._native.edit(table, as_keys(keys).reshape(-1), None))

    def clear(self, table: str) -> Version:
        """Deletes every row of a row table."""
        return Version(self._native.edit(table, None, None))

    def drop(self, table: str) -> None:
        """Removes a table, and frees its memory. Snapshots keep their copies of the table."""
        self._manage(drop=table)

    def rename(self, table: str, name: str) -> None:
        """Renames a table. The new `name` must not be in use."""
        self._manage(rename=[table, name])

    def alter(
        self,
        table: str,
        optimizer: Optimizer | None = None,
        *,
        init: Init | _Unchanged = _UNCHANGED,
        **options: Unpack[TableOptions],
    ) -> None:
        """Changes the given options of a table, and keeps its weights.

        The optimizer state is kept if the kind of optimizer stays the same, or changes between Adam
        and AdamW. Otherwise it is reset. To unset one of the `TableOptions`, pass it as None.
        """
        check_table_options(options)
        changes: dict[str, object] = dict(options)
        if optimizer is not None:
            changes["optimizer"] = native_optimizer(optimizer)
        if not isinstance(init, _Unchanged):
            changes["init"] = json.loads(init_json(init))
        self._manage(alter=[table, changes])

    def snapshot(self, name: str) -> None:
        """Takes a consistent snapshot of all tables and their optimizer state on the server.

        An existing snapshot with the same name is replaced.
        """
        self._collect_changes()
        self._manage(snapshot=name)

    def restore(self, name: str) -> None:
        """Restores exactly the tables of a snapshot. The snapshot is kept.

        Models that train through this client reload their weights.
        """
        self._manage(restore=name)
        self._reload_followers()

    def snapshots(self) -> list[str]:
        """Returns the names of the server's snapshots, in order."""
        return [snapshot["name"] for snapshot in self.stats()["snapshots"]]

    def drop_snapshot(self, name: str) -> None:
        """Removes a snapshot, and frees its memory."""
        self._manage(drop_snapshot=name)

    def scan(
        self, table: str, page_rows: int = 65_536
    ) -> Iterator[tuple[NDArray[np.int64], Array]]:
        """Yields a row table's stored rows in pages of `(keys, rows)`, with int64 keys.

        Training continues during the scan.
        """
        cursor = None
        while True:
            keys, rows, cursor = self._native.page(table, cursor, max(page_rows, 0))
            if keys:
                yield np.array(keys, np.uint64).view(np.int64), from_output(rows)
            if cursor is None:
                return

    def diverged_rows(self, table: str) -> NDArray[np.int64]:
        """Returns the keys of diverged rows. Assign or delete these rows to repair the table."""
        return np.array(self._native.diverged_rows(table), np.uint64).view(np.int64)

    def stats(self) -> dict[str, Any]:
        """Returns the server's statistics, as printed by `paramserve status --json`.

        The dictionary holds counters, and lists under "tables" and "workers".
        """
        stats: dict[str, Any] = json.loads(self._native.stats())
        return stats

    def checkpoint(self) -> Checkpoint:
        """Makes each server write a checkpoint to its storage folder."""
        self._collect_changes()
        return Checkpoint(*self._native.checkpoint())

    def promote(self, *, force: bool = False) -> None:
        """Makes the server, which is a standby, the primary. Connect to it as a guest.

        A replica that may lack acknowledged changes refuses, unless `force` accepts their loss. On
        a primary, `force` has the server go on without its silent standbys.
        """
        self._native.promote(force)

    def export(self, folder: StrPath, *, since: StrPath | None = None) -> Path:
        """Writes all weights to `weights.safetensors` in a local folder. Returns the file's path.

        The exported weights are from a single point in time, even while other workers push.

        With `since`, an earlier export's folder or file, it writes only the tensors and rows that
        have changed since, and the keys that are gone. `load` applies that on top of the earlier one.
        """
        self._collect_changes()
        return self._native.export(folder, since)

    def load(self, path: StrPath) -> Loaded:
        """Loads an export, or any safetensors file, into the tables with matching names.

        Returns the names of the tables that were set. After loading an export, a row table holds
        exactly the exported rows. An export of changes sets and deletes only the rows that it lists.
        In other files, tensor names may have one prefix more or fewer than the table names. A
        warning lists the tensors that match no table. Models that train through this client reload
        their weights.
        """
        self._collect_changes()
        for follower in list(self._followers):
            follower.expect(_native.tensor_names(path))
        tables, unused = self._native.load(path)
        self._reload_followers()
        if unused:
            more = f" and {len(unused) - 8} more" if len(unused) > 8 else ""
            warnings.warn(
                f"{os.fspath(path)}: no table takes its tensors {unused[:8]}{more}", stacklevel=2
            )
        loaded = Loaded(tables)
        loaded.unused = unused
        return loaded

    def reader(self) -> "Client":
        """Returns a read-only client of the same servers, which is closed with this client."""
        reader = Client(self._link, None, "read", self.timeout, None)
        reader._on_close.remove(self._link.close)
        self._on_close.append(reader.close)
        return reader

    def rejoin(self) -> None:
        """Rejoins after `NotMember`, or accepts the server's current state after `StateLost`."""
        self._catalog.forms.clear()
        self._native.rejoin()

    def close(self) -> None:
        """Leaves the server, so that steps no longer wait for this worker."""
        while self._on_close:
            self._on_close.pop()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = self.consistency if self._on_close else "closed"
        return f"<paramserve.Client {self.worker!r}, role={self.role!r}, {state}>"

    def __reduce__(self) -> NoReturn:
        raise CannotPickle(
            "a paramserve client cannot be pickled; connect in each process, and save a model's state_dict(), or the server's tables with client.checkpoint() or client.export()"
        )

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A module may hold its client as an attribute.

    def _variant(self, timeout: float | None, compression: str | None) -> Self:
        """Returns a client for the same worker with other settings, closed with this client."""
        variant = object.__new__(type(self))
        vars(variant).update(vars(self))
        variant._timeout = self.timeout if timeout is None else timeout
        variant._native = self._native.variant(variant.timeout, compression or self._compression)
        self._on_close.append(variant._native.close)
        return variant

    def _tables(self) -> dict[str, dict[str, Any]]:
        """Returns the statistics of each table, by name."""
        return {table["name"]: table for table in self.stats()["tables"]}

    def _overwrite(
        self, table: str, keys: ArrayLike | None, values: ArrayLike, expected: Version | None = None
    ) -> Version:
        """Sets weights, keeping optimizer state. Fails if the table changed since `expected`."""
        stamps = None if expected is None else expected.servers
        return Version(
            self._native.overwrite(table, *self._catalog.values(table, keys, values), stamps)
        )

    def _manage(self, **action: object) -> None:
        try:
            self._native.manage(to_json(action))
        finally:
            self._catalog.forget(action)

    def _collect_changes(self) -> None:
        for follower in list(self._followers):
            follower.send_changes()

    def _reload_followers(self) -> None:
        for follower in list(self._followers):
            follower.follow()

    def _create(self, table: str, initial: Array, optimizer: str | None) -> Version:
        version = Version(self._native.create_tensor(table, initial, optimizer))
        self._catalog.forms[table] = Form(initial.dtype, initial.shape, False)
        return version

    def _readings(self, reads: Iterable[Read]) -> "tuple[list[_native._Reading], list[Array]]":
        pairs = [self._catalog.reading(read) for read in reads]
        return [reading for reading, _ in pairs], [out for _, out in pairs]


@atexit.register
def _leave_all() -> None:
    for client in list(_OPEN):
        client.close()
