"""Keeps a module's tensors equal to the server's tables of their names."""

import warnings
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import Answer, Client, InvalidArgument, Optimizer, Read, Update
from .._arrays import Array
from .._errors import diverged

# The parameter behind each table of each client.
_USERS: "weakref.WeakKeyDictionary[Client, weakref.WeakValueDictionary[str, Tensor]]" = (
    weakref.WeakKeyDictionary()
)


def to_numpy(tensor: Tensor) -> Array:
    """Its values on the CPU, with narrow floats as float32. It shares them if it can."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    is_narrow = tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to("cpu", torch.float32 if is_narrow else tensor.dtype).numpy()


class Mirror:
    """One parameter or buffer of a module, and the version that it was loaded from.

    It finds the tensor by its place in the module, since modules replace their buffers.
    """

    def __init__(self, table: str, owner: nn.Module, attribute: str) -> None:
        self.table, self._owner, self._attribute = table, owner, attribute
        #: None until the table exists.
        self.version: int | None = None
        #: A copy of what was loaded, where that is needed.
        self.loaded: Tensor | None = None
        #: PyTorch's count of the tensor's changes, as of the latest load.
        self.changes: int | None = None

    @property
    def tensor(self) -> Tensor:
        """The module's own."""
        tensor: Tensor = getattr(self._owner, self._attribute)
        return tensor

    def create(self, client: Client, optimizer: Optimizer) -> None:
        """Creates a parameter's table from its values, or attaches to it."""
        if not self.tensor.is_floating_point():
            raise InvalidArgument(
                f"{self.table!r} is {self.tensor.dtype}; only real floats can be optimized"
            )
        self.version = client.create_dense(self.table, to_numpy(self.tensor), optimizer)
        users = _USERS.setdefault(client, weakref.WeakValueDictionary())
        if users.setdefault(self.table, self.tensor) is not self.tensor:
            warnings.warn(
                f"another model of this client has the table {self.table!r}, so they share their weights; give each its own prefix=",
                stacklevel=4,
            )

    def remember(self) -> None:
        """Keeps a copy of its values as they are."""
        self.loaded = self.tensor.detach().clone()

    def read(self, client: Client) -> Read:
        """A read into the tensor's own memory, if that has the table's dtype."""
        tensor, form = self.tensor.detach(), client._catalog.form(self.table, has_rows=False)
        if tensor.shape != form.shape:
            raise InvalidArgument(
                f"the table {self.table!r} has the shape {form.shape}, and the model's tensor {tuple(tensor.shape)}"
            )
        is_direct = (
            tensor.is_cpu
            and tensor.is_contiguous()
            and tensor.dtype == getattr(torch, form.dtype.name)
        )
        return Read(self.table, out=tensor.numpy() if is_direct else None)


class Mirrors:
    """The parameters and the buffers of a module, each once however many names it has.

    A buffer gets a table when it first changes. So masks and other constants never travel.
    """

    def __init__(self, model: nn.Module, client: Client, prefix: str) -> None:
        self._client = client
        self.parameters: dict[Tensor, Mirror] = {}
        self.placeholders: set[Tensor] = set()
        buffers: dict[Tensor, Mirror] = {}
        for path, owner in model.named_modules(prefix=prefix):
            start = f"{path}." if path else ""
            for name, parameter in owner.named_parameters(recurse=False):
                if isinstance(parameter, nn.UninitializedParameter):
                    raise InvalidArgument(
                        f"{start}{name} has no shape yet; run the model once first"
                    )
                if isinstance(owner, HasRows):
                    self.placeholders.add(parameter)
                else:
                    self.parameters.setdefault(parameter, Mirror(start + name, owner, name))
            for name, buffer in owner.named_buffers(recurse=False):
                if name not in owner._non_persistent_buffers_set and _can_merge(buffer):
                    buffers.setdefault(buffer, Mirror(start + name, owner, name))
        self.buffers = list(buffers.values())

    def attach(self, mirrors: Iterable[Mirror]) -> None:
        """Notes which of `mirrors` have tables already."""
        tables = {table["name"] for table in self._client.stats()["tables"]}
        for mirror in mirrors:
            if mirror.table in tables:
                mirror.version = 0

    def buffer_updates(self) -> Iterator[Update]:
        """The new values of the buffers that have changed."""
        for mirror in list(self.buffers):
            tensor = mirror.tensor
            if mirror.loaded is None or mirror.loaded.shape != tensor.shape:
                mirror.remember()
            elif not tensor.is_floating_point() and (tensor < mirror.loaded.to(tensor)).any():
                self.buffers.remove(mirror)  # It is no counter, and a maximum would be wrong.
            elif not torch.equal(mirror.loaded.to(mirror.tensor), mirror.tensor):
                if mirror.version is None:
                    mirror.version = self._client.create_buffer(
                        mirror.table, to_numpy(mirror.loaded)
                    )
                yield Update(mirror.table, to_numpy(mirror.tensor), mirror.version)

    def shared(self) -> list[Mirror]:
        """Those that have tables."""
        return [
            mirror
            for mirror in (*self.parameters.values(), *self.buffers)
            if mirror.version is not None
        ]

    def pull(self) -> Answer:
        """Loads the server's values."""
        return self._load(None)

    def push(self, updates: Sequence[Update], **options: Any) -> Answer:
        """Pushes `updates` with the changed buffers, and loads the values that result."""
        return self._load([*updates, *self.buffer_updates()], **options)

    def _load(self, updates: Sequence[Update] | None, **options: Any) -> Answer:
        mirrors = self.shared()
        reads = [mirror.read(self._client) for mirror in mirrors]
        ticket = (
            self._client.start_pull(reads)
            if updates is None
            else self._client.start_push(updates, reads, **options)
        )
        answer = ticket.wait()
        for mirror, read, weights in zip(mirrors, reads, answer.weights, strict=True):
            mirror.version = weights.version
            if read.out is not None:
                torch.autograd.graph.increment_version(mirror.tensor)
            else:
                mirror.tensor.detach().copy_(torch.from_numpy(weights.values))
            mirror.changes = mirror.tensor._version
        for mirror in self.buffers:
            if mirror.version is not None or mirror.loaded is None:
                mirror.remember()
        for mirror, weights in zip(mirrors, answer.weights, strict=True):
            if weights.diverged:
                raise diverged(mirror.table)
        return answer


class HasRows(nn.Module):
    """A module whose one parameter only stands for rows on the server."""

    def forget_fetches(self) -> None:
        """Drops the rows that were fetched ahead."""
        raise NotImplementedError


def _can_merge(buffer: Tensor) -> bool:
    if buffer.layout != torch.strided or buffer.is_complex() or buffer.dtype == torch.bool:
        return False
    # The server refuses a value whose square overflows, such as the least float of a mask.
    return not buffer.is_floating_point() or bool(buffer.float().square().isfinite().all())


def load(model: nn.Module, client: Client, *, prefix: str = "") -> list[str]:
    """Copies the server's weights into a model, as for evaluation, and returns those tables' names.

    It creates nothing, so a reader can do it while others train.
    """
    mirrors = Mirrors(model, client, prefix)
    mirrors.attach([*mirrors.parameters.values(), *mirrors.buffers])
    trainable = [
        mirror.table for tensor, mirror in mirrors.parameters.items() if tensor.requires_grad
    ]
    if trainable and not mirrors.shared():
        raise InvalidArgument(
            f"the server has none of the model's tables, such as {trainable[0]!r}"
        )
    mirrors.pull()
    for module in model.modules():
        if isinstance(module, HasRows):
            module.forget_fetches()
    return [mirror.table for mirror in mirrors.shared()]
