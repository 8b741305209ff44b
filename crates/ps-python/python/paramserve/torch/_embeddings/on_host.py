"""Pools float32 rows on the CPU, with one native forward and one native backward pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _native
from ..._base.arrays import empty
from .._gradient import Receivers
from .pulling import Plan, Rows

_FLOAT = np.dtype(np.float32)


def pool(
    plan: Plan, rows: Rows, batch: _native.BagBatch, weights: Sequence[Tensor | None]
) -> Tensor:
    """Returns the pooled rows of all features. `weights` has each feature's per-sample weights."""
    receivers = Receivers([owner._gradient for owner in plan.owners], rows.keys, rows.versions())
    learned = {
        feature: one for feature, one in enumerate(weights) if one is not None and one.requires_grad
    }
    pooled: Tensor = _Pool.apply(
        (batch, rows, receivers, learned, plan.width), *receivers.parameters, *learned.values()
    )
    return pooled


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, origin: tuple[Any, ...], *_leaves: Tensor) -> Tensor:
        batch, rows, context.receivers, learned, width = origin
        context.batch, context.layout = batch, rows.layout
        context.learned = {feature: one.shape for feature, one in learned.items()}
        # Only the gradients of weights need the rows.
        context.rows = rows.arrays if learned else None
        pooled = empty((batch.samples(), width), _FLOAT)
        batch.forward(rows.arrays, pooled)
        return torch.from_numpy(pooled)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        batch, layout, receivers = context.batch, context.layout, context.receivers
        slope = gradient.contiguous().numpy()
        if wanted := receivers.wanted(context):
            sums = layout.split(empty((layout.size,), _FLOAT))
            batch.backward(slope, sums)
            for table in wanted:
                receivers.accumulate(table, torch.from_numpy(sums[table]))
        of_weights = [
            torch.from_numpy(batch.weight_gradients(feature, context.rows, slope)).view(shape)
            for feature, shape in context.learned.items()
        ]
        return *[None] * (1 + len(receivers.parameters)), *of_weights
