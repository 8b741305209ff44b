"""Embeddings whose rows live on the server."""

import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import Client, InvalidArgument, Normal, Optimizer, Read, Ticket, Update, Weights
from .._errors import diverged
from .._rows import Init
from ._mirror import HasRows, to_numpy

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
    """What both kinds of embedding share.

    The parameter `rows` has no values of its own. Its gradient has one row for each distinct id since
    it was last cleared, so whatever scales, clips or clears a model's gradients takes these along.
    """

    def __init__(
        self,
        client: Client,
        table: str,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        init: Init = _LIKE_TORCH,
        padding_idx: int | None = None,
        expire_after: int | None = None,
    ) -> None:
        super().__init__()
        self.client, self.table, self.embedding_dim = client, table, dim
        self.optimizer, self.padding_idx = optimizer, padding_idx
        if optimizer is not None and client.role != "read":
            client.create_rows(table, dim, optimizer, init=init, expire_after=expire_after)
        elif (width := client.pull_rows(table, [])[0].shape[1]) != dim:
            raise InvalidArgument(f"the table {table!r} has rows of {width} values, not {dim}")
        self.rows = nn.Parameter(torch.zeros(0, dim), requires_grad=optimizer is not None)
        self._keys = torch.zeros(0, dtype=torch.int64)
        self._pulled_version = 0
        self._fetched: deque[_Fetched] = deque(maxlen=_MOST_FETCHES)

    def load_rows(self, weight: Tensor, ids: Tensor | None = None) -> None:
        """Streams existing weights to the server: row `i` for `ids[i]`, or by default for the id `i`."""
        keys = torch.arange(len(weight)) if ids is None else _as_ids(ids)
        if weight.shape != (*keys.shape, self.embedding_dim) or len(keys.unique()) != len(keys):
            raise InvalidArgument(
                f"expected distinct ids with a row of {self.embedding_dim} each, got {tuple(keys.shape)} ids and weights of {tuple(weight.shape)}"
            )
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
        keys, page = _as_ids(ids).reshape(-1), max(_PAGE_VALUES // self.embedding_dim, 1)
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
        keys, places = _as_ids(ids).unique(return_inverse=True)
        if self.padding_idx is not None:
            has_row = keys != self.padding_idx
            keys = keys[has_row]
            places = torch.where(has_row, has_row.cumsum(0) - 1, len(keys))[places]
        return keys, places

    def _look_up(self, ids: Tensor) -> tuple[Tensor, Tensor, int | None]:
        """The places of `ids` in a small table of their rows, that table, and the place of padding."""
        keys, places = self._distinct(ids)
        rows, version = self._take_fetched(keys) or _checked(
            self.table, self.client.start_pull([Read(self.table, keys.numpy())]).wait().weights[0]
        )
        rows = _Pulled.apply(self.rows, rows.to(self.rows), self, keys, version)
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

    def _accumulate(self, keys: Tensor, gradient: Tensor, version: int) -> None:
        earlier = self.rows.grad
        if earlier is not None and earlier.any():  # `zero_grad` may have left zeros.
            keys, places = torch.cat([self._keys, keys]).unique(return_inverse=True)
            sums = gradient.new_zeros(len(keys), self.embedding_dim)
            gradient = sums.index_add_(0, places.to(sums.device), torch.cat([earlier, gradient]))
            version = min(self._pulled_version, version)
        self._keys, self._pulled_version, self.rows.grad = keys, version, None
        self.rows.data = gradient.new_zeros(1, self.embedding_dim).expand(len(keys), -1)
        self.rows.grad = gradient.contiguous()

    def _update(self, rates: Mapping[str, Any]) -> Update | None:
        """Its part of a step's push."""
        if self.rows.grad is None or len(self._keys) == 0:
            return None
        return Update(
            self.table,
            to_numpy(self.rows.grad),
            self._pulled_version,
            keys=self._keys.numpy(),
            **rates,
        )

    def _forget_gradient(self) -> None:
        self._keys, self.rows.grad = self._keys[:0], None
        self.rows.data = self.rows.data[:0]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fetched": deque(maxlen=_MOST_FETCHES)}

    def _save_to_state_dict(self, *_: Any, **__: Any) -> None:
        warnings.warn(
            f"the rows of {self.table!r} are on the server, and not in this state_dict; save them with client.checkpoint() or client.export(), or take some with to_module()",
            stacklevel=2,
        )

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, *rest: Any) -> None:
        *_, unexpected_keys, _errors = rest
        unexpected_keys.extend(key for key in state if key.startswith(prefix))


class _Pulled(torch.autograd.Function):
    """Pulled rows, whose gradient goes to their module's parameter."""

    @staticmethod
    def forward(
        context: Any, _parameter: Tensor, rows: Tensor, module: _Rows, keys: Tensor, version: int
    ) -> Tensor:
        context.origin = module, keys, version
        return rows

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[None, ...]:
        module, keys, version = context.origin
        module._accumulate(keys, gradient.clone(), version)
        return (None,) * 5


class Embedding(_Rows):
    """Like `nn.Embedding`, for any int64 ids: there is no vocabulary, and no two ids collide.

    Only a batch's distinct rows travel, and a row takes memory only once it has had a gradient.
    `paramserve.torch.Optimizer` pushes those.

    Args:
        table: The name of its row table, which it creates or attaches to.
        optimizer: What the server steps its rows with. Without one, the table must exist, and the
            module is frozen.
        init: How rows start. Default: as in `nn.Embedding`. None stands for zeros.
        padding_idx: An id that reads as zeros, and has no row.
        expire_after: Forgets a row that has had no gradient for so many of the table's versions.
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
        expire_after: int | None = None,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgument(f"mode must be 'sum', 'mean' or 'max', got {mode!r}")
        super().__init__(
            client,
            table,
            dim,
            optimizer,
            init=init,
            padding_idx=padding_idx,
            expire_after=expire_after,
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
    ignored = [*getattr(model, "_ddp_params_and_buffers_to_ignore", []), *names]
    nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ignored)
    return [parameter for parameter in model.parameters() if parameter not in own]


def _as_ids(ids: Tensor) -> Tensor:
    ids = torch.as_tensor(ids)
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise InvalidArgument(f"ids must be integers, got {ids.dtype}")
    return ids.to("cpu", torch.int64)


def _checked(table: str, weights: Weights) -> tuple[Tensor, int]:
    if weights.diverged:
        raise diverged(table)
    return torch.from_numpy(weights.values), weights.version
