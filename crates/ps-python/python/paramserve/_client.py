"""Pull and push."""

import atexit
import json
import os
import secrets
import socket
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, Protocol, Self, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base.arrays import Array, StrPath, as_array, as_keys, check_keywords, from_output, is_real, to_json
from ._catalog import Catalog, Form, apart
from ._base.errors import CannotPickle, InvalidArgument
from ._messages import Read, Ticket, Update, Version
from ._base.optimizer import Optimizer, native_optimizer
from ._rows import Init, init_json
from ._settings import TableOptions

Role: TypeAlias = Literal["work", "guest", "read"]

_OPEN: "weakref.WeakSet[Client]" = weakref.WeakSet()


class Checkpoint(NamedTuple):
    """A checkpoint that is safely on disk."""

    number: int
    step: int
    bytes: int


class Loaded(list[str]):
    """The tables that `Client.load` has set."""

    unused: list[str]
    """The tensors of the file that no table has taken."""


class Follower(Protocol):
    """Holds copies of a client's tables, as a PyTorch model does."""

    def send_changes(self) -> None:
        """Brings its own changes to the server, which is about to be saved."""

    def expect(self, tensors: Collection[str]) -> None:
        """Creates its tables for these tensors of a file, which is about to be loaded."""

    def follow(self) -> None:
        """Takes the server's weights, which have been replaced."""


class _Unchanged:
    def __repr__(self) -> str:
        return "unchanged"


_UNCHANGED = _Unchanged()


class Client:
    """A worker, a guest or a reader, from `paramserve.connect` or `Server.connect`.

    Threads can share one. It leaves the server when it is closed or collected, and at exit.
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
        self._catalog = Catalog(self._native)
        self._compression = compression
        self._followers: weakref.WeakSet[Follower] = weakref.WeakSet()
        self._on_close: list[Callable[[], object]] = [link.close, self._native.close]
        self._consistency = self._native.consistency()
        _OPEN.add(self)

    @property
    def worker(self) -> str:
        """Its name."""
        return self._worker

    @property
    def role(self) -> Role:
        """The role that it connected with."""
        return self._role

    @property
    def timeout(self) -> float:
        """The seconds that each call may take."""
        return self._timeout

    @property
    def consistency(self) -> str:
        """The server's mode, such as "async", "bounded:2" or "sync"."""
        return self._consistency

    @property
    def step(self) -> int:
        """The step of this worker's next push, as of the latest answer."""
        return self._native.step()

    @property
    def server_restarts(self) -> int:
        """How often it has found a server restarted."""
        return sum(restarts for _, restarts in self._link.states())

    def create_dense(self, table: str, initial: ArrayLike, optimizer: Optimizer) -> Version:
        """Creates a tensor with an optimizer. It is float32, unless `initial` is a float64 array.

        If the table exists with this shape and these options, it keeps its values. Only the learning
        rate, the momentum and the weight decay may differ, which each step can set.
        """
        array = as_array(initial, f'table "{table}"')
        if array.dtype != np.float64 or not hasattr(initial, "dtype"):
            array = as_array(array, f'table "{table}"', np.dtype("f4"))
        return self._create(table, array, to_json(native_optimizer(optimizer)))

    def create_buffer(self, table: str, initial: ArrayLike) -> Version:
        """Creates a tensor that pushes set: floats to their step's mean, integers to their maximum."""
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
        """Creates float32 rows under any 64-bit key, or attaches to them.

        A row reads as `init` says, or as zeros, and takes memory once it is pushed. For the other
        keywords, such as `expire_after`, see `TableOptions`.
        """
        check_keywords(options, TableOptions)
        if dim < 1:
            raise InvalidArgument(f'table "{table}": dim must be at least 1')
        stamps = self._native.create_rows(
            table, dim, init_json(init), to_json(native_optimizer(optimizer)), to_json(options)
        )
        self._catalog.forms[table] = Form(np.dtype("f4"), (dim,), True)
        return Version(stamps)

    def pull(self, table: str, *, out: Array | None = None) -> tuple[Array, Version]:
        """Reads a tensor, into `out` if that is given."""
        return self.start_pull([Read(table, out=out)]).wait().weights[0][:2]

    def pull_rows(
        self, table: str, keys: ArrayLike, *, out: Array | None = None
    ) -> tuple[Array, Version]:
        """Reads a row for each key. Keys may repeat, and have any shape. It stores nothing."""
        return self.start_pull([Read(table, keys, out=out)]).wait().weights[0][:2]

    def lookup_rows(self, table: str, keys: ArrayLike) -> tuple[Array, NDArray[np.bool_], Version]:
        """Like `pull_rows`, and says which rows are stored."""
        rows, version, found, _ = (
            self.start_pull([Read(table, keys, lookup=True)]).wait().weights[0]
        )
        assert found is not None
        return rows, found, version

    def push(
        self, table: str, gradient: ArrayLike, version: int, *, lr: float | None = None
    ) -> Version:
        """Applies a gradient that was computed from `version`, and returns the version that has it.

        On a sync server this is the worker's one push of the step, and returns when that closes.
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
        """Like `push`, with a row for each key. Those of the same key are summed."""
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
        """A `push` and a `pull` in one request."""
        ticket = self.start_push([Update(table, gradient, version, lr=lr)], [Read(table, out=out)])
        return ticket.wait().weights[0][:2]

    def start_pull(self, reads: Iterable[Read], *, step: int | None = None) -> Ticket:
        """Starts reading any tables at one moment. With `step`, it fetches ahead for that step."""
        reads = list(reads)
        readings, outs = self._readings(reads, [])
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
    ) -> Ticket:
        """Starts one push of any tables, which applies whole and once, or not at all.

        `weight` is its share in the mean of a sync step or a round. `max_norm` clips all its
        gradients together. `step` defaults to the worker's own, and `compute_time`, in seconds,
        serves rounds that are weighted by speed. With no updates it only lets a sync step close.
        """
        native = [self._catalog.update(update) for update in updates]
        reads = list(then_pull)
        readings, outs = self._readings(reads, [update[2] for update in native])
        return Ticket(
            self._native.start_push(native, readings, step, (weight, max_norm, compute_time)),
            reads,
            outs,
            self._catalog.forms.clear,
        )

    def assign(self, table: str, values: ArrayLike) -> Version:
        """Sets a tensor. Its optimizer starts afresh."""
        return Version(self._native.edit(table, *self._catalog.values(table, None, values)))

    def assign_rows(self, table: str, keys: ArrayLike, rows: ArrayLike) -> Version:
        """Sets a row for each of some distinct keys. Their optimizer state starts afresh."""
        return Version(self._native.edit(table, *self._catalog.values(table, as_keys(keys), rows)))

    def delete_rows(self, table: str, keys: ArrayLike) -> Version:
        """Forgets rows, and frees their memory."""
        return Version(self._native.edit(table, as_keys(keys).reshape(-1), None))

    def clear(self, table: str) -> Version:
        """Forgets every row of a row table."""
        return Version(self._native.edit(table, None, None))

    def drop(self, table: str) -> None:
        """Removes a table, and frees its memory. Snapshots keep their copies of it."""
        self._manage(drop=table)

    def rename(self, table: str, name: str) -> None:
        """Gives a table a name that is free."""
        self._manage(rename=[table, name])

    def alter(
        self,
        table: str,
        optimizer: Optimizer | None = None,
        *,
        init: Init | _Unchanged = _UNCHANGED,
        **options: Unpack[TableOptions],
    ) -> None:
        """Changes the options that are given, and keeps the weights.

        The optimizer's state carries over within one kind of optimizer, and between Adam and AdamW.
        Otherwise it starts afresh. One of the `TableOptions` is unset by giving it as None.
        """
        check_keywords(options, TableOptions)
        changes: dict[str, object] = dict(options)
        if optimizer is not None:
            changes["optimizer"] = native_optimizer(optimizer)
        if not isinstance(init, _Unchanged):
            changes["init"] = json.loads(init_json(init))
        self._manage(alter=[table, changes])

    def snapshot(self, name: str) -> None:
        """Keeps all tables with their optimizer state, at one moment, in place of any of this name."""
        self._collect_changes()
        self._manage(snapshot=name)

    def restore(self, name: str) -> None:
        """Goes back to exactly the tables of a snapshot, which stays. This client's models load them."""
        self._manage(restore=name)
        self._reload_followers()

    def snapshots(self) -> list[str]:
        """The names of the snapshots, in their order."""
        return [snapshot["name"] for snapshot in self.stats()["snapshots"]]

    def drop_snapshot(self, name: str) -> None:
        """Removes a snapshot, and frees its memory."""
        self._manage(drop_snapshot=name)

    def scan(
        self, table: str, page_rows: int = 65_536
    ) -> Iterator[tuple[NDArray[np.int64], Array]]:
        """Yields the stored keys, as int64, with their rows, page by page. Training goes on meanwhile."""
        cursor = None
        while True:
            keys, rows, cursor = self._native.page(table, cursor, max(page_rows, 0))
            if keys:
                yield np.array(keys, np.uint64).view(np.int64), from_output(rows)
            if cursor is None:
                return

    def diverged_rows(self, table: str) -> NDArray[np.int64]:
        """The keys of the rows that have diverged. Assign or delete them to repair the table."""
        return np.array(self._native.diverged_rows(table), np.uint64).view(np.int64)

    def stats(self) -> dict[str, Any]:
        """What `paramserve status --json` prints: counters, and lists of "tables" and "workers"."""
        stats: dict[str, Any] = json.loads(self._native.stats())
        return stats

    def checkpoint(self) -> Checkpoint:
        """Has each server write all that it holds into its own folder."""
        self._collect_changes()
        return Checkpoint(*self._native.checkpoint())

    def export(self, folder: StrPath) -> Path:
        """Writes all weights to `weights.safetensors` in a folder on this machine, and returns that.

        They are of one moment, even while others push.
        """
        self._collect_changes()
        return self._native.export(folder)

    def load(self, path: StrPath) -> Loaded:
        """Assigns an export, or any safetensors file, to the tables of its names, and returns those.

        An export leaves a row table with exactly its rows. The names in another file may have one
        prefix more or less than the tables', and a warning names the tensors that no table takes.
        This client's models load the result.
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
        """A reader of the same servers. It is closed with this client."""
        reader = Client(self._link, None, "read", self.timeout, None)
        reader._on_close.remove(self._link.close)
        self._on_close.append(reader.close)
        return reader

    def rejoin(self) -> None:
        """Joins again after `NotMember`. After `StateLost`, it accepts what the server has now."""
        self._catalog.forms.clear()
        self._native.rejoin()

    def close(self) -> None:
        """Leaves the server, so that nobody waits for this worker any longer."""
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
        """The same worker with other settings. It is closed with this one."""
        variant = object.__new__(type(self))
        vars(variant).update(vars(self))
        variant._timeout = self.timeout if timeout is None else timeout
        variant._native = self._native.variant(variant.timeout, compression or self._compression)
        self._on_close.append(variant._native.close)
        return variant

    def _tables(self) -> dict[str, dict[str, Any]]:
        """The statistics of each table, by name."""
        return {table["name"]: table for table in self.stats()["tables"]}

    def _overwrite(
        self, table: str, keys: ArrayLike | None, values: ArrayLike, expected: Version | None = None
    ) -> Version:
        """Sets weights and keeps their optimizer state, unless the table has moved on from `expected`."""
        stamps = None if expected is None else expected.servers
        return Version(
            self._native.overwrite(table, *self._catalog.values(table, keys, values), stamps)
        )

    def _manage(self, **action: object) -> None:
        try:
            self._native.manage(to_json(action))
        finally:
            self._catalog.forms.clear()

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

    def _readings(
        self, reads: Iterable[Read], gradients: list[Array]
    ) -> "tuple[list[_native._Reading], list[Array]]":
        pairs = [self._catalog.reading(read) for read in reads]
        return apart([reading for reading, _ in pairs], gradients), [out for _, out in pairs]


@atexit.register
def _leave_all() -> None:
    for client in list(_OPEN):
        client.close()
