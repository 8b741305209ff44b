"""Synchronizes a module's parameters and buffers with the server's tables of the same names."""

import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import Answer, Client, Error, InvalidArgument, Optimizer, Read, Update, Version, _native
from .._base.arrays import Array
from .._base.errors import diverged
from ._names import named_modules, parameter_name, stored_names
from ._rows import HasRows
from ._tensors import device_checksums, to_numpy
from ._transfer import Staging, download, is_on_host

# For each client and table, the mirror that most recently created or attached to the table.
_USERS: "weakref.WeakKeyDictionary[Client, dict[str, Mirror]]" = weakref.WeakKeyDictionary()


class Mirror:
    """Links one tensor of a module to its table, and tracks the version last loaded."""

    def __init__(self, table: str, tensor: Tensor) -> None:
        self.table, self._tensor = table, tensor
        #: None until the table exists.
        self.version: Version | None = None
        #: A copy of the values last loaded. Kept only for buffers and for rounds.
        self.loaded: Tensor | None = None
        #: The checksum of the values last exchanged with the server, to detect in-place changes.
        self.checksum: int | None = None
        #: The values from before the table was created, kept if a restore might remove the table.
        self.first: Tensor | None = None
        #: Whether a newer mirror has taken over the table.
        self.is_replaced = False
        #: Whether the table is read rounded.
        self.is_rounded = False
        self._view: tuple[object, Array | None] = (None, None)

    @property
    def tensor(self) -> Tensor:
        """The module's tensor."""
        return self._tensor

    @property
    def array(self) -> Array | None:
        """A NumPy view of the tensor, or None if the server cannot use its memory directly."""
        tensor = self.tensor
        place = (tensor.data_ptr(), tensor.shape, tensor.dtype, tensor.is_contiguous())
        if place != self._view[0]:
            is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
            is_direct = is_on_host(tensor) and tensor.is_contiguous() and not is_narrow
            is_direct = is_direct and tensor.data_ptr() % tensor.element_size() == 0
            self._view = (place, tensor.detach().numpy() if is_direct else None)
        return self._view[1]

    def create(self, client: Client, optimizer: Optimizer | None) -> "Mirror | None":
        """Creates or attaches to the table. Returns the table's previous mirror, if any.

        Without `optimizer` the table must exist, and nothing is sent.
        """
        if not self.tensor.is_floating_point():
            raise InvalidArgument(
                f"{self.table!r} is {self.tensor.dtype}; only real floats can be optimized"
            )
        self.version = (
            Version(0)
            if optimizer is None
            else client.create_dense(self.table, to_numpy(self.tensor), optimizer)
        )
        users = _USERS.setdefault(client, {})
        earlier, users[self.table] = users.get(self.table), self
        self.checksum = checksums([self])[0]
        if earlier is None or earlier is self:
            return None
        earlier.is_replaced = True
        return earlier

    def check_still_its_own(self) -> None:
        """Raises if another model or optimizer has taken over this mirror's table."""
        if self.is_replaced:
            raise InvalidArgument(
                f"a later optimizer of this client has taken the table {self.table!r}; give each model its own prefix=, and each parameter one optimizer"
            )

    def remember(self) -> None:
        """Saves a copy of the tensor's current values in `loaded`."""
        self.loaded = self.tensor.detach().clone()

    def read(self, client: Client, staged: Array | None) -> Read:
        """Returns a read of the table into `staged`, or else the tensor's memory where possible."""
        array = self.array if staged is None else staged
        form = client._catalog.form(self.table, has_rows=False)
        if self.tensor.shape != form.shape:
            raise InvalidArgument(
                f"the table {self.table!r} has the shape {form.shape}, and the model's tensor {tuple(self.tensor.shape)}; drop the table, and make a new optimizer"
            )
        out = array if array is not None and array.dtype == form.dtype else None
        return Read(self.table, out=out, rounded=self.is_rounded)


class BufferMirror(Mirror):
    """Mirrors a buffer, which is looked up by name because modules replace their buffers."""

    def __init__(self, table: str, owner: nn.Module, attribute: str) -> None:
        super().__init__(table, getattr(owner, attribute))
        self._owner, self._attribute = owner, attribute
        #: Set once an integer buffer decreases. Such a buffer is not a counter, so merging by
        #: maximum would be wrong, and steps do not synchronize it.
        self.is_local = False

    def create_table(self, client: Client) -> Version:
        """Creates the buffer's table if it does not exist, and returns the version."""
        if self.version is None:
            self.first = self.tensor.detach().clone() if self.loaded is None else self.loaded
            self.version = client.create_buffer(self.table, to_numpy(self.first))
        return self.version

    def has_changed(self) -> bool:
        """Returns whether the buffer differs from `loaded`. A new shape resets the baseline."""
        if self.loaded is None or self.loaded.shape != self.tensor.shape:
            self.remember()
            return False
        return not torch.equal(self.loaded.to(self.tensor), self.tensor)

    @property
    def tensor(self) -> Tensor:
        """The module's current buffer, or the last one seen if the module has removed it."""
        tensor = self._owner._buffers.get(self._attribute)
        self._tensor = self._tensor if tensor is None else tensor
        return self._tensor


def checksums(mirrors: Sequence[Mirror]) -> list[int]:
    """Returns each tensor's checksum. PyTorch's version counter misses writes through `.data`."""
    arrays = [mirror.array for mirror in mirrors]
    direct = iter(_native.checksums([array for array in arrays if array is not None]))
    others = device_checksums(
        [mirror.tensor for mirror, array in zip(mirrors, arrays, strict=True) if array is None]
    )
    return [next(others if array is None else direct) for array in arrays]


class Mirrors:
    """The mirrors of a module's parameters and buffers. A tied tensor has a single mirror.

    A buffer gets a table only when it first changes, so masks and other constants are never sent.
    """

    def __init__(self, model: nn.Module, client: Client, prefix: str) -> None:
        self._client = client
        self.parameters: dict[Tensor, Mirror] = {}
        self.embeddings: list[HasRows] = []
        buffers: dict[Tensor, BufferMirror] = {}
        for start, owner in named_modules(model, prefix):
            if isinstance(owner, HasRows):
                self.embeddings.append(owner)
                continue
            for name, parameter in owner.named_parameters(recurse=False):
                if isinstance(parameter, nn.UninitializedParameter):
                    raise InvalidArgument(
                        f"{start}{name} has no shape yet; run the model once first"
                    )
                self.parameters.setdefault(
                    parameter, Mirror(parameter_name(start, owner, name), parameter)
                )
            for name, buffer in owner.named_buffers(recurse=False):
                if name not in owner._non_persistent_buffers_set and _can_merge(buffer):
                    buffers.setdefault(buffer, BufferMirror(start + name, owner, name))
        self.buffers = list(buffers.values())
        #: The server's tables at construction, before these mirrors created any.
        self.found = client._tables()
        mirrors = {mirror.table: mirror for mirror in (*self.parameters.values(), *self.buffers)}
        for name, table in stored_names(mirrors, self.found).items():
            mirrors[name].table = table

    def has_had_an_optimizer(self) -> bool:
        """Returns whether an earlier optimizer on this client trained any of these parameters."""
        users = _USERS.get(self._client, {})
        return any(
            mirror.table in users and users[mirror.table].tensor is tensor
            for tensor, mirror in self.parameters.items()
        )

    def foreign(self, tables: Mapping[str, Any], prefix: str) -> list[str]:
        """Returns the trained `tables` under `prefix` that no model of this client has."""
        known = {mirror.table for mirror in self.parameters.values()} | _USERS.get(
            self._client, {}
        ).keys()
        return [
            name
            for name, table in tables.items()
            if table["optimizer"] and name.startswith(prefix) and name not in known
        ]

    def attach(self, mirrors: Iterable[Mirror], tables: Mapping[str, object] | None = None) -> None:
        """Marks which of `mirrors` already have a table on the server."""
        for mirror in mirrors:
            mirror.version = (
                Version(0) if mirror.table in (self.found if tables is None else tables) else None
            )

    def buffer_updates(self) -> Iterator[Update]:
        """Yields an update with the new values of each changed buffer."""
        for mirror in self.buffers:
            if not mirror.is_local and mirror.has_changed():
                tensor, loaded = mirror.tensor, mirror.loaded
                assert loaded is not None
                mirror.is_local = not tensor.is_floating_point() and bool(
                    (tensor < loaded.to(tensor)).any()
                )
                if not mirror.is_local:
                    yield Update(mirror.table, tensor, mirror.create_table(self._client))

    def send_buffers(self, *, all_with_tables: bool = False) -> None:
        """Writes the changed buffers to the server, outside of any step."""
        for mirror in self.buffers:
            if mirror.has_changed() or (all_with_tables and mirror.version is not None):
                mirror.create_table(self._client)
                self.overwrite(mirror, None)
                mirror.remember()

    def attach_anew(self, tables: Mapping[str, object]) -> None:
        """Re-attaches to the remaining `tables`. A tensor without a table gets its old values."""
        self.attach(mirrors := [*self._watched(), *self.buffers], tables)
        for mirror in mirrors:
            earlier = mirror.loaded if mirror.first is None else mirror.first
            if (
                mirror.version is None
                and earlier is not None
                and earlier.shape == mirror.tensor.shape
            ):
                mirror.tensor.detach().copy_(earlier)
                mirror.loaded = mirror.loaded if mirror.loaded is None else earlier

    def shared(self) -> list[Mirror]:
        """Returns the mirrors that have a table."""
        return [
            mirror
            for mirror in (*self.parameters.values(), *self.buffers)
            if mirror.version is not None
        ]

    def send_changes(self, *, is_loaded: bool = False) -> None:
        """Writes parameters that were changed in place to the server, keeping optimizer state.

        `is_loaded` means that a state dict was loaded. All parameters and buffers then overwrite
        the server's values unconditionally.
        """
        mirrors = [mirror for mirror in self._watched() if not mirror.is_replaced]
        for mirror, checksum in zip(mirrors, checksums(mirrors), strict=True):
            if is_loaded or mirror.checksum not in (None, checksum):
                self.overwrite(mirror, None if is_loaded else mirror.version)
                mirror.checksum = checksum
        if is_loaded:
            self.send_buffers(all_with_tables=True)

    def note_values(self) -> None:
        """Records the parameters' checksums as the baseline for detecting in-place changes."""
        mirrors = self._watched()
        for mirror, checksum in zip(mirrors, checksums(mirrors), strict=True):
            mirror.checksum = checksum

    def pull(self, *, with_local: bool = False) -> Answer:
        """Loads the server's values. `with_local` includes the unsynchronized buffers."""
        return self._load(None, with_local)

    def push(self, updates: Sequence[Update], **options: Any) -> Answer:
        """Pushes `updates` and the changed buffers, and loads the resulting values.

        An update's values may be a tensor on any device.
        """
        updates = [*updates, *self.buffer_updates()]
        tensors = [(one, one.values) for one in updates if isinstance(one.values, Tensor)]
        arrays = download([tensor for _, tensor in tensors])
        for (update, _), array in zip(tensors, arrays, strict=True):
            update.values = array
        return self._load(updates, False, **options)

    def _watched(self) -> list[Mirror]:
        return [mirror for mirror in self.parameters.values() if mirror.version is not None]

    def overwrite(self, mirror: Mirror, expected: Version | None) -> None:
        """Writes a tensor to its table. Raises if a conflicting change came after `expected`."""
        values = to_numpy(mirror.tensor)
        try:
            mirror.version = self._client._overwrite(mirror.table, None, values, expected)
        except Error as error:
            if error.kind not in ("too_stale", "table_changed"):
                raise
            # Another worker may have made the same change.
            theirs, version = self._client.pull(mirror.table)
            if not np.array_equal(theirs, values):
                raise InvalidArgument(
                    f"{mirror.table!r} was changed in place, but another worker has changed its table otherwise; make the same change on every worker of a sync server, or call optimizer.pull() to drop it, or optimizer.assign() to force it"
                ) from None
            mirror.version = version

    def _load(self, updates: Sequence[Update] | None, with_local: bool, **options: Any) -> Answer:
        buffers = [mirror for mirror in self.buffers if with_local or not mirror.is_local]
        mirrors = [*self._watched(), *(mirror for mirror in buffers if mirror.version is not None)]
        staging = Staging([mirror.tensor for mirror in mirrors])
        reads = [
            mirror.read(self._client, staging.arrays.get(index))
            for index, mirror in enumerate(mirrors)
        ]
        ticket = (
            self._client.start_pull(reads)
            if updates is None
            else self._client.start_push(updates, reads, **options)
        )
        answer, written = ticket.wait(), []
        staging.upload()
        for mirror, read, weights in zip(mirrors, reads, answer.weights, strict=True):
            mirror.version, mirror.checksum = weights.version, None
            if read.out is None:
                mirror.tensor.detach().copy_(torch.from_numpy(weights.values))
            else:
                written.append(mirror.tensor)
        torch.autograd.graph.increment_version(written)
        for mirror in buffers:
            if mirror.version is not None or mirror.loaded is None:
                mirror.remember()
        for mirror, weights in zip(mirrors, answer.weights, strict=True):
            if weights.diverged:
                raise diverged(mirror.table)
        return answer


def _can_merge(buffer: Tensor) -> bool:
    if buffer.layout != torch.strided or buffer.is_complex() or buffer.dtype == torch.bool:
        return False
    # The server rejects values whose square overflows, such as `finfo.min` in an attention mask.
    return not buffer.is_floating_point() or bool(buffer.float().square().isfinite().all())


def load(model: nn.Module, client: Client, *, prefix: str = "", strict: bool = True) -> list[str]:
    """Copies the server's weights into `model`, and returns the names of the tables loaded.

    No table is created, so a reader can call this to evaluate a model while others train. A
    trainable parameter without a table raises `InvalidArgument`, unless `strict` is false.
    """
    mirrors = Mirrors(model, client, prefix)
    mirrors.attach([*mirrors.parameters.values(), *mirrors.buffers])
    missing = [
        mirror.table
        for tensor, mirror in mirrors.parameters.items()
        if tensor.requires_grad and mirror.version is None
    ]
    if missing and strict:
        raise InvalidArgument(
            f"the server has no table for {len(missing)} of the model's trainable parameters, such as {missing[0]!r}; check prefix=, or pass strict=False to leave them as they are"
        )
    mirrors.pull()
    for module in mirrors.embeddings:
        module.forget_fetches()
    return [mirror.table for mirror in mirrors.shared()]
