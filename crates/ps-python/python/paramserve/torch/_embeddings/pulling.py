"""Pulls the distinct rows of a module's features, on demand or ahead of their forward pass."""

import contextlib
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from ... import Client, Error, InvalidArgument, Read, Ticket, _native
from ..._base.arrays import Array
from ..._base.errors import diverged
from .._rows import HasRows
from .._transfer import Upload, host_buffer

_MOST_PREFETCHES = 8

Values = TypeVar("Values", Array, Tensor)


class Feature(NamedTuple):
    """One input of a module, and how its bags are pooled."""

    name: str
    table: str
    width: int
    mode: str
    padding_idx: int | None


class Plan:
    """A module's features, and the owner of each table in the order in which they first name it."""

    def __init__(self, features: Sequence[Feature], owners: Sequence[HasRows]) -> None:
        self.features, self.owners = features, owners
        self.names = [feature.name for feature in features]
        self.width = sum(feature.width for feature in features)
        self.takes_a_maximum = any(feature.mode == "max" for feature in features)
        self._native = _native.Collection(features)

    @property
    def client(self) -> Client:
        return self.owners[0].client

    def placeholder(self) -> Tensor:
        """Returns a table's placeholder, which has the dtype and the device of the output."""
        first, *others = (owner._gradient.parameter for owner in self.owners)
        kind = first.dtype, first.device
        if any((other.dtype, other.device) != kind for other in others):
            raise InvalidArgument("the tables of a collection must have one dtype and one device")
        return first

    def distinct(self, ids: Sequence[Array]) -> _native.DistinctIds:
        return self._native.distinct(ids, torch.get_num_threads())


class Layout:
    """Where each table's distinct rows lie in one flat buffer. Tables of a width are adjacent."""

    def __init__(self, plan: Plan, keys: Sequence[Array]) -> None:
        widths = [owner.embedding_dim for owner in plan.owners]
        self.shapes = list(zip(map(len, keys), widths, strict=True))
        self.starts, self.size = [0] * len(widths), 0
        for table in sorted(range(len(widths)), key=widths.__getitem__):
            self.starts[table] = self.size
            self.size += len(keys[table]) * widths[table]

    def split(self, flat: Values) -> list[Values]:
        """Returns a view of each table's rows."""
        return [
            flat[start : start + count * width].reshape(count, width)
            for start, (count, width) in zip(self.starts, self.shapes, strict=True)
        ]


class Rows:
    """The distinct rows of one batch, which may still be on their way."""

    def __init__(self, plan: Plan, ids: _native.DistinctIds) -> None:
        self.ids, self.keys, self.device = ids, ids.keys(), plan.placeholder().device
        self.layout = Layout(plan, self.keys)
        self._tables = [owner.table for owner in plan.owners]
        self._buffer = host_buffer(self.layout.size, torch.float32, self.device)
        #: Each table's rows, once `versions` has returned.
        self.arrays = self.layout.split(self._buffer.numpy())
        self._request: tuple[Ticket, int] | None = None
        self._upload: Upload | None = None

    def versions(self) -> list[int]:
        """Waits for the rows, and returns the version of each table."""
        assert self._request is not None
        ticket, first = self._request
        answers = ticket.wait().weights[first : first + len(self._tables)]
        for table, answer in zip(self._tables, answers, strict=True):
            if answer.diverged:
                raise diverged(table)
        return [answer.version for answer in answers]

    def upload(self) -> Upload:
        """Starts the copy of the rows to their device, unless it has been started."""
        if self._upload is None:
            self.versions()
            self._upload = Upload(self._buffer, self.device)
        return self._upload

    def has_arrived(self) -> bool:
        return self._request is not None and self._request[0].is_ready()

    def copy_from(self, other: "Rows", places: Sequence[Array]) -> None:
        """Takes each table's rows from these `places` among those of `other`, which have arrived."""
        for own, theirs, wanted in zip(self.arrays, other.arrays, places, strict=True):
            np.take(theirs, wanted, axis=0, out=own, mode="clip")
        self._request = other._request


def start_pull(client: Client, batches: Sequence[Rows], step: int | None = None) -> None:
    """Requests the rows of all `batches` in one pull."""
    reads = [
        Read(table, keys, out=out)
        for rows in batches
        for table, keys, out in zip(rows._tables, rows.keys, rows.arrays, strict=True)
    ]
    ticket, first = client.start_pull(reads, step=step), 0
    for rows in batches:
        rows._request = ticket, first
        first += len(rows.keys)


class Prefetches:
    """A module's prefetched rows, each for one training step. A copy of a module has none."""

    def __init__(self) -> None:
        self._queue: deque[tuple[int, Rows]] = deque(maxlen=_MOST_PREFETCHES)

    def add(self, rows: Rows, step: int, current_step: int) -> None:
        while self._queue and self._queue[0][0] < current_step:
            self._queue.popleft()
        self._queue.append((step, rows))

    def rows_for(self, plan: Plan, ids: Sequence[Array]) -> Rows:
        """Returns the rows of `ids` from a prefetch that has them all, or else starts a pull."""
        client, device = plan.client, plan.placeholder().device
        step = client.step
        due = [one for one in reversed(self._queue) if one[0] == step and one[1].device == device]
        for entry in due:
            if entry[1].ids.matches(ids):
                return self._take(entry, client)
        rows = Rows(plan, plan.distinct(ids))
        for entry in due:
            if (places := rows.ids.places_in(entry[1].ids)) is not None:
                rows.copy_from(self._take(entry, client), places)
                return rows
        start_pull(client, [rows])
        return rows

    def _take(self, entry: tuple[int, Rows], client: Client) -> Rows:
        """Returns a prefetch's rows. It stays only if it has succeeded and a step will expire it."""
        try:
            entry[1].versions()
        except Error:
            self._queue.remove(entry)
            raise
        if client.role != "work" or not torch.is_grad_enabled():
            self._queue.remove(entry)
        return entry[1]

    def upload_arrived(self) -> None:
        """Starts copying the rows that have arrived to their device."""
        for _, rows in list(self._queue):
            if rows.has_arrived():
                with contextlib.suppress(Error):  # The forward pass that needs the rows raises it.
                    rows.upload()

    def clear(self) -> None:
        self._queue.clear()

    def __deepcopy__(self, memo: object) -> Self:
        return type(self)()
