"""Converts each form in which a feature's bags can be given to what the native module takes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ... import InvalidArgument
from ..._base.arrays import Array
from .._tensors import to_numpy
from .._transfer import download, is_on_host


@dataclass(slots=True)
class Jagged:
    """Bags in TorchRec's layout: the ids of all bags in one vector, and the length of each bag.

    `weights` has a factor for each id.
    """

    values: Tensor
    _: KW_ONLY
    lengths: Tensor
    weights: Tensor | None = None


Bags: TypeAlias = (
    Tensor | tuple[Tensor, Tensor | None] | tuple[Tensor, Tensor | None, Tensor | None] | Jagged
)


class Division(NamedTuple):
    """How a feature's ids divide into bags. Without offsets or lengths, the bags are equal."""

    feature: str
    samples: int
    offsets: Array | None
    lengths: Array | None
    weights: Array | None


class Inputs:
    """The ids, bags and per-sample weights of several features."""

    def __init__(self, features: Sequence[str], given: Sequence[Bags]) -> None:
        parts = [_parts(feature, bags) for feature, bags in zip(features, given, strict=True)]
        arrays = iter(download([one for part in parts for one in part[:3] if one is not None]))
        self.ids: list[Array] = []
        self.divisions: list[Division] = []
        self.weights = [weights for *_, weights in parts]
        for feature, (ids, offsets, lengths, weights) in zip(features, parts, strict=True):
            self.ids.append(_integers(feature, "ids", next(arrays)))
            division = Division(
                feature,
                len(ids),
                None if offsets is None else _integers(feature, "offsets", next(arrays)),
                None if lengths is None else _integers(feature, "lengths", next(arrays)),
                None if weights is None else _host_weights(weights),
            )
            self.divisions.append(division)


def _parts(feature: str, bags: Bags) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """Returns the ids, offsets, lengths and weights, once their shapes are checked."""
    offsets = lengths = weights = None
    if isinstance(bags, Tensor):
        ids = bags
    elif isinstance(bags, Jagged):
        ids, lengths, weights = map(_tensor, (bags.values, bags.lengths, bags.weights))
    elif isinstance(bags, tuple | list) and len(bags) in (2, 3) and isinstance(bags[0], Tensor):
        ids, offsets, weights = map(_tensor, (*bags, None)[:3])
    elif isinstance(bags, np.ndarray):
        ids = torch.as_tensor(bags)
    else:
        raise InvalidArgument(
            f"feature {feature!r}: expected a tensor of ids, (ids, offsets) or a Jagged, got a {type(bags).__name__}"
        )
    bounds = lengths if offsets is None else offsets
    if bounds is None and ids.ndim not in (1, 2):
        problem = f"ids must have the shape [batch] or [batch, bag], got {list(ids.shape)}"
    elif bounds is not None and (ids.ndim, bounds.ndim) != (1, 1):
        problem = f"ids and their offsets or lengths must be vectors, got the shapes {list(ids.shape)} and {list(bounds.shape)}"
    elif weights is not None and (weights.shape != ids.shape or not weights.is_floating_point()):
        problem = f"weights must be floats of the ids' shape {list(ids.shape)}, got {weights.dtype} of {list(weights.shape)}"
    else:
        return ids, offsets, lengths, weights
    raise InvalidArgument(f"feature {feature!r}: {problem}")


def _tensor(values: object) -> Any:
    return None if values is None else torch.as_tensor(values)


def _integers(feature: str, what: str, array: Array) -> Array:
    if array.dtype.kind not in "iu" and array.size > 0:
        raise InvalidArgument(f"feature {feature!r}: {what} must be integers, got {array.dtype}")
    return np.ascontiguousarray(array, np.int64).reshape(-1)


def _host_weights(weights: Tensor) -> Array:
    """Weights on a GPU stay there, so the native module gets only their number to check."""
    if not is_on_host(weights):
        return np.zeros(weights.numel(), np.float32)
    return np.ascontiguousarray(to_numpy(weights), np.float32).reshape(-1)
