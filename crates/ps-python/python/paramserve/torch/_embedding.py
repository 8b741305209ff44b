"""Embeddings whose rows live on the server."""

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
    """Rows that have been asked for, to be used in `step`."""

    keys: Tensor
    step: int
    ticket: Ticket
    read: int


class _Rows(HasRows):
    """What both kinds of embedding share: looking a batch's distinct rows up."""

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
        """Streams existing weights to the server: row `i` for `ids[i]`, or by default for the id `i`."""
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
        """Drops the rows that were fetched ahead."""
        self._fetched.clear()

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table!r}, {self.embedding_dim}{padding}"

    def _plain_options(self, ids: Tensor) -> dict[str, Any]:
        """The arguments of `from_pretrained` for a module whose row `i` is that of `ids[i]`."""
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
        """The ids that have rows, in order, and each id's place among them. Padding's is after the last."""
        keys, places = as_ids(ids).unique(return_inverse=True)
        if self.padding_idx is not None:
            has_row = keys != self.padding_idx
            keys = keys[has_row]
            places = torch.where(has_row, has_row.cumsum(0) - 1, len(keys))[places]
        return keys, places

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _look_up(self, ids: Tensor) -> tuple[Tensor, Tensor, int | None]:
        """The places of `ids` in a small table of their rows, that table, and the place of padding."""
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
                        del self._fetched[-1 - age]  # No step will come to retire it.
                    return rows[places], version
        return None


class Embedding(_Rows):
    """Like `nn.Embedding`, for any int64 ids: there is no vocabulary, and no two ids collide.

    Only a batch's distinct rows travel, and a row takes memory only once it has had a gradient.
    `paramserve.torch.Optimizer` pushes those.

    Args:
        table: The name of its row table, which it creates or attaches to. Modules that have one table
            share their rows, as tied weights do.
        optimizer: What the server steps its rows with. Without one, the table must exist, and the
            module is frozen.
        init: How rows start. Default: as in `nn.Embedding`. None stands for zeros.
        padding_idx: An id that reads as zeros, and has no row.
        options: The `paramserve.TableOptions`, such as `expire_after`.
    """

    def forward(self, ids: Tensor) -> Tensor:
        places, rows, padding = self._look_up(ids)
        return functional.embedding(places, rows, padding)

    def to_module(self, ids: Tensor) -> nn.Embedding:
        """A plain module that needs no server. Its row `i` is that of `ids[i]`."""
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
        super().__init__(client, table, dim, optimizer, init=init, padding_idx=padding_idx, **options)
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
        """A plain module that needs no server. Its row `i` is that of `ids[i]`."""
        return nn.EmbeddingBag.from_pretrained(
            **self._plain_options(ids), mode=self.mode, include_last_offset=self.include_last_offset
        )


def fetch(batch: Mapping[Embedding | EmbeddingBag, Tensor], steps_ahead: int = 0) -> None:
    """Starts one request for the rows of several embeddings, which their next calls then use.

    With `steps_ahead=1` they are for after the coming `step()`, so they arrive while this batch is
    computed; a sync server sends them as that step closes. Rows that were not fetched are pulled.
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
    """Has `DistributedDataParallel(model)` leave the embeddings alone. Returns the other parameters."""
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
