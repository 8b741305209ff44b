"""Pools rows with PyTorch's kernels: on a GPU, in another dtype than float32, or by maximum.

Two copies cross the bus: the distinct rows, and the place of each id among them. All features of
one width and mode are pooled by one kernel.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ... import _native
from ..._base.arrays import Array
from .._gradient import Receivers
from .._transfer import Upload, host_buffer
from .pulling import Plan, Prefetches, Rows


def pool(
    plan: Plan,
    rows: Rows,
    batch: _native.BagBatch,
    weights: Sequence[Tensor | None],
    prefetches: Prefetches,
) -> Tensor:
    """Returns the pooled rows of all features. `weights` has each feature's per-sample weights."""
    if rows.has_arrived():
        rows.upload()  # The rows cross while the host prepares the places.
    groups: dict[tuple[int, str], list[int]] = defaultdict(list)
    for index, feature in enumerate(plan.features):
        groups[feature.width, feature.mode].append(index)
    blocks = _Blocks(plan, rows)
    places = [blocks.places(index) for index in range(len(plan.features))]
    indices = _upload_indices(rows.device, list(groups.values()), places, batch)

    receivers = Receivers([owner._gradient for owner in plan.owners], rows.keys, rows.versions())
    values = rows.upload().result().to(plan.placeholder().dtype)
    values = _Attach.apply((values, rows.layout, receivers, prefetches), *receivers.parameters)
    tables = blocks.padded(values)
    pooled: dict[int, Tensor] = {}
    for ((width, mode), features), (ids, offsets) in zip(groups.items(), indices, strict=True):
        factors = [(weights[index], len(places[index])) for index in features]
        bags = functional.embedding_bag(
            ids,
            tables[width],
            offsets,
            mode=mode,
            per_sample_weights=_joined_weights(factors, values),
            padding_idx=blocks.counts[width] if width in blocks.padded_widths else None,
        )
        parts = bags.view(len(features), batch.samples(), width).unbind()
        pooled.update(zip(features, parts, strict=True))
    return torch.cat([pooled[index] for index in range(len(pooled))], 1)


class _Blocks:
    """Treats the adjacent tables of each width as one table, which may end with a padding row."""

    def __init__(self, plan: Plan, rows: Rows) -> None:
        self._plan, self._ids = plan, rows.ids
        #: The number of rows of each width, without the padding row.
        self.counts: dict[int, int] = defaultdict(int)
        self._first_rows = {}
        self.padded_widths = {one.width for one in plan.features if one.padding_idx is not None}
        for owner, (count, width) in zip(plan.owners, rows.layout.shapes, strict=True):
            self._first_rows[owner.table] = self.counts[width]
            self.counts[width] += count
        # PyTorch's kernels need at least one row.
        self.padded_widths.update(width for width, count in self.counts.items() if count == 0)

    def places(self, index: int) -> Array:
        """Returns the row of each id of the feature with this index."""
        feature, places = self._plan.features[index], self._ids.places(index)
        rows = places + self._first_rows[feature.table]
        if feature.padding_idx is not None:
            rows[places < 0] = self.counts[feature.width]
        return rows

    def padded(self, values: Tensor) -> dict[int, Tensor]:
        """Returns the table of each width, given the values of all rows."""
        widths = sorted(self.counts)
        parts = values.split_with_sizes([self.counts[width] * width for width in widths])
        tables = {}
        for width, part in zip(widths, parts, strict=True):
            table = part.view(self.counts[width], width)
            is_padded = width in self.padded_widths
            tables[width] = functional.pad(table, (0, 0, 0, 1)) if is_padded else table
        return tables


def _upload_indices(
    device: torch.device,
    groups: Sequence[Sequence[int]],
    places: Sequence[Array],
    batch: _native.BagBatch,
) -> list[tuple[Tensor, Tensor]]:
    """Returns the places and the offsets of each group of features, after one copy."""
    parts, sizes = [], []
    for features in groups:
        count = 0
        parts += [places[index] for index in features]
        for index in features:
            parts.append(batch.bounds(index)[:-1] + count)
            count += len(places[index])
        sizes += [count, len(features) * batch.samples()]
    buffer = host_buffer(sum(sizes), torch.int32, device)
    np.concatenate(parts, out=buffer.numpy())
    uploaded = Upload(buffer, device).result().split_with_sizes(sizes)
    return list(zip(uploaded[::2], uploaded[1::2], strict=True))


def _joined_weights(factors: Sequence[tuple[Tensor | None, int]], like: Tensor) -> Tensor | None:
    """Joins each feature's weights, or as many ones as it has ids. None if no feature has any."""
    if all(weights is None for weights, _ in factors):
        return None
    return torch.cat(
        [like.new_ones(size) if one is None else one.reshape(-1).to(like) for one, size in factors]
    )


class _Attach(torch.autograd.Function):
    """Connects the pulled rows to autograd, so that their gradient reaches the placeholders."""

    @staticmethod
    def forward(context: Any, origin: tuple[Any, ...], *_placeholders: Tensor) -> Tensor:
        values, context.layout, context.receivers, context.prefetches = origin
        attached: Tensor = values.detach()
        return attached

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[None, ...]:
        receivers, sums = context.receivers, context.layout.split(gradient)
        for table in receivers.wanted(context):
            receivers.accumulate(table, sums[table])
        # The device is still busy with this backward pass, so the next batch's rows cross for free.
        context.prefetches.upload_arrived()
        return (None,) * (1 + len(receivers.parameters))
