"""The modules that read one table, in place of `nn.Embedding` and `nn.EmbeddingBag`."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, Unpack

import torch
from torch import Tensor, nn

from ... import Client, InvalidArgument, Normal, Optimizer, TableOptions
from ..._rows import Init
from .._rows import HasRows
from .._tensors import as_ids, to_numpy
from .inputs import Bags, Jagged
from .lookup import LooksUp
from .pulling import Feature, Plan, Prefetches

Mode: TypeAlias = Literal["sum", "mean", "max"]

LIKE_TORCH = Normal()
_PAGE_VALUES = 1 << 20


class _Rows(HasRows, LooksUp):
    """The base of `Embedding` and `EmbeddingBag`, which are a single feature each."""

    def __init__(
        self,
        client: Client,
        table: str,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        init: Init = LIKE_TORCH,
        padding_idx: int | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        if padding_idx is not None and not -(2**63) <= operator.index(padding_idx) < 2**63:
            raise InvalidArgument(f"padding_idx must fit int64, got {padding_idx}")
        super().__init__(client, table, dim, optimizer, init, options)
        self.padding_idx, self._prefetches = padding_idx, Prefetches()
        #: Those of the `EmbeddingBagCollection` that holds this module, if one does.
        self._collections_prefetches = Prefetches()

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
        self._prefetches.clear()
        self._collections_prefetches.clear()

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

    def _feature(self, name: str, mode: Mode) -> Feature:
        return Feature(name, self.table, self.embedding_dim, mode, self.padding_idx)

    def _bags_to_fetch(self, batch: Bags) -> Sequence[Bags]:
        has_bags = isinstance(batch, Jagged) or (
            isinstance(batch, tuple | list)
            and len(batch) in (2, 3)
            and isinstance(batch[0], Tensor)
        )
        return [batch if has_bags else torch.as_tensor(batch).reshape(-1)]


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
        ids = torch.as_tensor(ids)
        rows: Tensor = self._pool([ids.reshape(-1)])
        return rows.view(*ids.shape, self.embedding_dim)

    def _plan(self) -> Plan:
        return Plan([self._feature(self.table, "sum")], [self])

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
        mode: Mode = "mean",
        include_last_offset: bool = False,
        init: Init = LIKE_TORCH,
        padding_idx: int | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        check_mode(mode)
        super().__init__(
            client, table, dim, optimizer, init=init, padding_idx=padding_idx, **options
        )
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, ids: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        ids, weights = torch.as_tensor(ids), per_sample_weights
        if offsets is None and ids.ndim == 1:
            raise InvalidArgument("a vector of ids needs offsets; or pass ids of [batch, bag]")
        if offsets is not None and self.include_last_offset:
            ids, offsets, weights = _without_last_offset(ids, offsets, weights)
        pooled: Tensor = self._pool([(ids, offsets, weights)])
        return pooled

    def _plan(self) -> Plan:
        return Plan([self._feature(self.table, self.mode)], [self])

    def to_module(self, ids: Tensor) -> nn.EmbeddingBag:
        """Returns a standalone `nn.EmbeddingBag` whose row `i` is a copy of the row of `ids[i]`."""
        return nn.EmbeddingBag.from_pretrained(
            **self._plain_options(ids), mode=self.mode, include_last_offset=self.include_last_offset
        )


def check_mode(mode: str) -> None:
    if mode not in ("sum", "mean", "max"):
        raise InvalidArgument(f"mode must be 'sum', 'mean' or 'max', got {mode!r}")


def _without_last_offset(
    ids: Tensor, offsets: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Ids after the last offset belong to no bag."""
    if offsets.ndim != 1 or len(offsets) == 0 or not 0 <= (end := int(offsets[-1])) <= len(ids):
        raise InvalidArgument(
            f"with include_last_offset, offsets must be a vector that ends within the {len(ids)} ids"
        )
    return ids[:end], offsets[:-1], None if weights is None else weights[:end]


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
