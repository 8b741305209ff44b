"""Presents the gradient of server-side rows to autograd as an ordinary parameter's gradient."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.optimizer import (
    register_optimizer_step_pre_hook,
)

from .. import InvalidArgument, Update, _native
from .._base.arrays import Array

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
        self.keys: Array = np.zeros(0, np.uint64)
        #: The oldest table version that the accumulated gradient was computed from.
        self.version = 0
        #: Whether an optimizer in this process has pushed this gradient or loaded state for it.
        self.has_own_state = False
        self._changes, self._is_watched = parameter._version, False
        self._unpushed_steps, self._is_fresh = 0, False
        self._copy: tuple[Tensor, int] | None = None
        _ALL.add(self)

    def check_usable(self) -> None:
        """Raises before a forward pass if the placeholder was changed or hooked."""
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

    def accumulate(self, keys: Array, gradient: Tensor, version: int) -> None:
        """Adds the `gradient` of the distinct `keys`, and takes over its memory."""
        parameter = self.parameter
        if (
            earlier := parameter.grad
        ) is not None and earlier.any():  # `zero_grad` may leave zeros.
            keys, places = _union(self.keys, keys)
            sums = functional.pad(earlier, (0, 0, 0, len(keys) - len(earlier)))
            gradient = sums.index_add_(0, places.to(sums.device), gradient)
            version = min(self.version, version)
        self.keys, self.version, self._is_fresh, parameter.grad = keys, version, True, None
        parameter.data = gradient.new_zeros(gradient.shape[1]).expand_as(gradient)
        parameter.grad = gradient

    def update(self, rates: Mapping[str, Any]) -> Update | None:
        """Returns this table's update for the step's push, or None if there is no gradient."""
        self.check_unchanged()
        self.has_own_state = True
        if self.parameter.grad is None or len(self.keys) == 0:
            return None
        return Update(self.table, self.parameter.grad, self.version, keys=self.keys, **rates)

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


class Receivers:
    """The tables that one forward pass has read, which receive the gradients of those rows.

    The autograd function of the pass takes `parameters` as its first tensors.
    """

    def __init__(
        self, tables: Sequence[RowGradient], keys: Sequence[Array], versions: Sequence[int]
    ) -> None:
        for table in tables:
            table.check_usable()
        self._tables, self._keys, self._versions = tables, keys, versions
        self.parameters = [table.parameter for table in tables]

    def wanted(self, context: Any) -> list[int]:
        """Returns the indices of the tables whose gradients the running backward pass asks for."""
        wanted = []
        for index, (node, _) in enumerate(context.next_functions[: len(self._tables)]):
            try:
                if node is not None and torch._C._will_engine_execute_node(node):
                    wanted.append(index)
            except RuntimeError:  # PyTorch raises this under `torch.autograd.grad`.
                raise InvalidArgument(
                    f"torch.autograd.grad cannot give the gradient of the rows of {self._tables[index].table!r}, which has no fixed shape; ask for that of the module's output, or use backward()"
                ) from None
        return wanted

    def accumulate(self, index: int, gradient: Tensor) -> None:
        self._tables[index].accumulate(self._keys[index], gradient, self._versions[index])


def _union(first: Array, second: Array) -> tuple[Array, Tensor]:
    """Returns the distinct keys `first` followed by the new ones, and the places of `second`."""
    keys, places = _native.distinct(np.concatenate([first, second]).view(np.int64))
    return keys, torch.from_numpy(places[len(first) :])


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
