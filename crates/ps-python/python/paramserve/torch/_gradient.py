"""Presents the gradient of server-side rows to autograd as an ordinary parameter's gradient."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import (
    register_optimizer_step_pre_hook,
)

from .. import InvalidArgument, Update
from ._tensors import to_numpy

# Row gradients still unpushed after this many steps of other optimizers indicate a setup mistake.
_MOST_UNPUSHED_STEPS = 20
_ALL: "weakref.WeakSet[RowGradient]" = weakref.WeakSet()


class RowGradient:
    """Accumulates the gradient of an embedding's rows in a placeholder parameter.

    The parameter has no values of its own. Its `grad` has one row for each distinct id seen since
    it was last cleared, so code that scales, clips or clears a model's gradients covers the rows.
    """

    def __init__(self, table: str, parameter: nn.Parameter) -> None:
        self.table, self.parameter = table, parameter
        self.keys = torch.zeros(0, dtype=torch.int64)
        #: The oldest table version that the accumulated gradient was computed from.
        self.version = 0
        #: Whether an optimizer in this process has pushed this gradient or loaded state for it.
        self.has_own_state = False
        self._changes, self._is_watched = parameter._version, False
        self._unpushed_steps, self._is_fresh = 0, False
        self._copy: tuple[Tensor, int] | None = None
        _ALL.add(self)

    def attach(self, rows: Tensor, keys: Tensor, version: int) -> Tensor:
        """Connects pulled `rows` to autograd, so that their gradient reaches the placeholder."""
        self.check_unchanged()
        parameter = self.parameter
        if parameter.requires_grad and torch.is_grad_enabled():
            if not self._is_watched:
                self._is_watched = True
                parameter.register_hook(_refuse_direct_use)
            if len(parameter._backward_hooks or ()) > 1 or parameter._post_accumulate_grad_hooks:
                raise InvalidArgument(
                    f"the rows of {self.table!r} cannot have a hook on their gradient; hook the module's output, or change rows.grad after backward()"
                )
        attached: Tensor = _Pulled.apply(parameter, rows.to(parameter), self, keys, version)
        return attached

    def watch_copy(self, rows: Tensor | None) -> None:
        """Watches a state dict's copy of the rows for in-place changes.

        PyTorch users expect such a change to modify the model, but it cannot reach the server.
        """
        self._copy = None
        if rows is not None:
            counter = rows.detach()
            counter.data = rows.new_empty(
                0
            )  # `counter` still shares the version counter of `rows`, but not the memory.
            self._copy = counter, counter._version

    def check_unchanged(self) -> None:
        """Raises once per in-place change of the placeholder or of the state dict's copy."""
        if self._copy is not None and self._copy[0]._version != self._copy[1]:
            self._copy = None
            raise InvalidArgument(
                f"the rows of {self.table!r} were changed in a state dict, which has only a copy of them; give that state dict to load_state_dict"
            )
        changes, self._changes = self._changes, self.parameter._version
        # Before its first gradient the placeholder is one row of zeros, so a nonzero value reveals
        # an initialization through `.data`.
        is_filled = not self._is_watched and bool(self.parameter.detach().any())
        if changes != self._changes or is_filled:
            self.parameter.data = torch.zeros_like(self.parameter)
            raise InvalidArgument(
                f"the parameter of {self.table!r} was changed in place, but it only stands for rows on the server; use init= or load_rows, and leave it out of loops over parameters(), as exclude_from_ddp(model) does"
            )

    def accumulate(self, keys: Tensor, gradient: Tensor, version: int) -> None:
        parameter = self.parameter
        earlier, width = parameter.grad, parameter.shape[1]
        if earlier is not None and earlier.any():  # `zero_grad` may have left zeros.
            keys, places = torch.cat([self.keys, keys]).unique(return_inverse=True)
            sums = gradient.new_zeros(len(keys), width)
            gradient = sums.index_add_(0, places.to(sums.device), torch.cat([earlier, gradient]))
            version = min(self.version, version)
        self.keys, self.version, self._is_fresh, parameter.grad = keys, version, True, None
        parameter.data = gradient.new_zeros(1, width).expand(len(keys), -1)
        parameter.grad = gradient.contiguous()

    def update(self, rates: Mapping[str, Any]) -> Update | None:
        """Returns this table's update for the step's push, or None if there is no gradient."""
        self.check_unchanged()
        self.has_own_state = True
        if self.parameter.grad is None or len(self.keys) == 0:
            return None
        return Update(
            self.table, to_numpy(self.parameter.grad), self.version, keys=self.keys.numpy(), **rates
        )

    def check_pushed(self, optimizer: torch.optim.Optimizer, listed: set[int]) -> None:
        """Raises if a local optimizer would step the placeholder, or if the rows go unpushed."""
        self._unpushed_steps += self._is_fresh and not self.has_own_state
        self._is_fresh = False
        is_listed = id(self.parameter) in listed and self.parameter.requires_grad
        if is_listed or self._unpushed_steps > _MOST_UNPUSHED_STEPS:
            self._unpushed_steps = 0
            raise InvalidArgument(
                f"{type(optimizer).__name__} cannot train the rows of {self.table!r}, which are on the server; give it the other parameters, which paramserve.torch.exclude_from_ddp(model) returns, and also step a paramserve.torch.Optimizer(model, client, params=[]), or freeze the rows"
            )


class _Pulled(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        _parameter: Tensor,
        rows: Tensor,
        owner: RowGradient,
        keys: Tensor,
        version: int,
    ) -> Tensor:
        context.origin = owner, keys, version
        return rows

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[None, ...]:
        owner, keys, version = context.origin
        try:
            torch._C._will_engine_execute_node(context.next_functions[0][0])
        except RuntimeError:  # PyTorch raises this under `torch.autograd.grad`.
            raise InvalidArgument(
                f"torch.autograd.grad cannot give the gradient of the rows of {owner.table!r}, which has no fixed shape; ask for that of the module's output, or use backward()"
            ) from None
        owner.accumulate(keys, gradient.clone(), version)
        return (None,) * 5


def _refuse_direct_use(gradient: Tensor | None) -> None:
    if gradient is not None:
        raise InvalidArgument(
            "the loss uses the parameter of an embedding directly, but that only stands for rows on the server; penalize the module's output, or give its optimizer a weight_decay"
        )


def _before_any_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if _ALL and not getattr(optimizer, "_steps_on_a_server", False):
        listed = {id(one) for group in optimizer.param_groups for one in group["params"]}
        for gradient in list(_ALL):
            gradient.check_pushed(optimizer, listed)


register_optimizer_step_pre_hook(_before_any_step)
