"""Embedding modules whose rows are stored on the server."""

from collections import deque
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Unpack

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import Client, InvalidArgument, Normal, Optimizer, Read, TableOptions, Ticket, Weights
from .._base.errors import diverged
from .._rows import Init
from ._rows import HasRows
from ._tensors import as_ids, to_numpy

_LIKE_TORCH = Normal()
_PAGE_VALUES = 1 << 20
_MOST_FETCHES = 8


class _Fetched(NamedTuple):
    """A prefetch of the rows of `keys` for use in `step`. `read` is its index in the request."""

    keys: Tensor
    step: int
    ticket: Ticket
    read: int


class _Rows(HasRows):
    """The base of `Embedding` and `EmbeddingBag`, which pulls the distinct rows of a batch."""

    def __init__(
        self,
        client: Client,
        table: str,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        init: Init = _LIKE_TORCH,
        padding_idx: int | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        super().__init__(client, table, dim, optimizer, init, options)
        self.padding_idx = padding_idx
        self._fetched: deque[_Fetched] = deque(maxlen=_MOST_FETCHES)

    def load_rows(self, weight: Tensor, ids: Tensor | None = None) -> None:
        """Uploads existing weights: `weight[i]` becomes the row of `ids[i]`, by default of `i`."""
        keys = self._checked_ids(weight, torch.arange(len(weight)) if ids is None else ids)
        page = max(_PAGE_VALUES // self.embedding_dim, 1)
        for start in range(0, len(keys), page):
            self.client.assign_rows(
                self.table,
                keys[start : start + page].numpy(),
                to_numpy(weight[start : start + page]),
            )
        self.forget_fetches()

    def forget_fetches(self) -> None:
        """Discards the prefetched rows."""
        self._fetched.clear()

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table!r}, {self.embedding_dim}{padding}"

    def _plain_options(self, ids: Tensor) -> dict[str, Any]:
        """Returns `from_pretrained` arguments for a module whose row `i` is the row of `ids[i]`."""
        keys, page = as_ids(ids).reshape(-1), max(_PAGE_VALUES // self.embedding_dim, 1)
        weight = torch.empty(len(keys), self.embedding_dim, dtype=torch.float32, device="cpu")
        for start in range(0, len(keys), page):
            self.client.pull_rows(
                self.table,
                keys[start : start + page].numpy(),
                out=weight[start : start + page].numpy(),
            )
        padding = (
            [] if self.padding_idx is None else (keys == self.padding_idx).nonzero()[:, 0].tolist()
        )
        weight[padding] = 0
        return {
            "embeddings": weight.to(self.rows),
            "freeze": False,
            "padding_idx": next(iter(padding), None),
        }

    def _distinct(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the sorted distinct ids, without padding, and each input id's index among them.

        The padding id gets the index after the last.
        """
        keys, places = as_ids(ids).unique(return_inverse=True)
        if self.padding_idx is not None:
            has_row = keys != self.padding_idx
            keys = keys[has_row]
            places = torch.where(has_row, has_row.cumsum(0) - 1, len(keys))[places]
        return keys, places

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _look_up(self, ids: Tensor) -> tuple[Tensor, Tensor, int | None]:
        """Returns the indices of `ids` in the pulled rows, those rows, and the padding index."""
        keys, places = self._distinct(ids)
        rows, version = self._take_fetched(keys) or _checked(
            self.table, self.client.start_pull([Read(self.table, keys.numpy())]).wait().weights[0]
        )
        rows = self._gradient.attach(rows, keys, version)
        if self.padding_idx is None:
            return places.to(rows.device), rows, None
        return places.to(rows.device), functional.pad(rows, (0, 0, 0, 1)), len(keys)

    def _take_fetched(self, keys: Tensor) -> tuple[Tensor, int] | None:
        for age, fetched in enumerate(reversed(self._fetched)):
            if fetched.step == self.client.step and len(fetched.keys) > 0:
                places = torch.searchsorted(fetched.keys, keys).clamp_(max=len(fetched.keys) - 1)
                if torch.equal(fetched.keys[places], keys):
                    rows, version = _checked(
                        self.table, fetched.ticket.wait().weights[fetched.read]
                    )
                    if self.client.role != "work" or not torch.is_grad_enabled():
                        del self._fetched[-1 - age]  # No training step will expire this prefetch.
                    return rows[places], version
        return None


class Embedding(_Rows):
    """Like `nn.Embedding`, but for any int64 ids, with no fixed vocabulary and no collisions.

    Only the distinct rows of a batch are transferred, and a row uses no memory until it receives a
    gradient. `paramserve.torch.Optimizer` pushes the gradients.

    Args:
        table: The name of the row table to create or attach to. Modules with the same table share
            their rows, like tied weights.
        dim: The embedding size.
        optimizer: The optimizer that the server applies to the rows. If None, the table must
            already exist and the module is frozen.
        init: The initializer for new rows, or None for zeros. Default: as in `nn.Embedding`.
        padding_idx: An id that reads as zeros and has no row.
        options: `paramserve.TableOptions`, such as `expire_after`.
    """

    def forward(self, ids: Tensor) -> Tensor:
        places, rows, padding = self._look_up(ids)
        return functional.embedding(places, rows, padding)

    def to_module(self, ids: Tensor) -> nn.Embedding:
        """Returns a standalone `nn.Embedding` whose row `i` is a copy of the row of `ids[i]`."""
        module: nn.Embedding = nn.Embedding.from_pretrained(**self._plain_options(ids))
        return module


class EmbeddingBag(_Rows):
    """Like `nn.EmbeddingBag`, with the arguments of `Embedding`."""

    def __init__(
        self,
        client: Client,
        table: str,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        init: Init = _LIKE_TORCH,
        padding_idx: int | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgument(f"mode must be 'sum', 'mean' or 'max', got {mode!r}")
        super().__init__(
            client, table, dim, optimizer, init=init, padding_idx=padding_idx, **options
        )
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, ids: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        places, rows, padding = self._look_up(ids)
        return functional.embedding_bag(
            places,
            rows,
            None if offsets is None else offsets.to(places),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )

    def to_module(self, ids: Tensor) -> nn.EmbeddingBag:
        """Returns a standalone `nn.EmbeddingBag` whose row `i` is a copy of the row of `ids[i]`."""
        return nn.EmbeddingBag.from_pretrained(
            **self._plain_options(ids), mode=self.mode, include_last_offset=self.include_last_offset
        )


def fetch(batch: Mapping[Embedding | EmbeddingBag, Tensor], steps_ahead: int = 0) -> None:
    """Prefetches rows for several embeddings in one request, for their next forward passes.

    `batch` maps each embedding to its ids. With `steps_ahead=1` the rows are for the batch after
    the next `step()`, so they arrive while the current batch is computed. A sync server sends them
    when that step completes. Rows that were not prefetched are pulled on demand.
    """
    clients = {module.client for module in batch}
    if len(clients) != 1 or steps_ahead < 0:
        raise InvalidArgument("fetch needs embeddings of one client, and steps_ahead of at least 0")
    client, keys = (
        clients.pop(),
        {module: module._distinct(ids)[0] for module, ids in batch.items()},
    )
    step = client.step + steps_ahead
    ticket = client.start_pull(
        [Read(module.table, own.numpy()) for module, own in keys.items()],
        step=step if steps_ahead else None,
    )
    for read, (module, own) in enumerate(keys.items()):
        while module._fetched and module._fetched[0].step < client.step:
            module._fetched.popleft()
        module._fetched.append(_Fetched(own, step, ticket, read))


def exclude_from_ddp(model: nn.Module) -> list[nn.Parameter]:
    """Makes `DistributedDataParallel(model)` ignore the embeddings stored on the server.

    Returns the model's other parameters.
    """
    own = {module.rows for module in model.modules() if isinstance(module, _Rows)}
    names = [
        name
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if parameter in own
    ]
    ignored = sorted({*getattr(model, "_ddp_params_and_buffers_to_ignore", []), *names})
    nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ignored)
    return [parameter for parameter in model.parameters() if parameter not in own]


def _checked(table: str, weights: Weights) -> tuple[Tensor, int]:
    if weights.diverged:
        raise diverged(table)
    return torch.from_numpy(weights.values), weights.version
