"""Merges models locally, without a server."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._base.arrays import Array, as_array, from_output, to_json
from ._base.errors import InvalidArgument, failure

# The options that each strategy needs.
_STRATEGIES = {
    "mean": [],
    "arithmetic": [],
    "speed": [],
    "momentum": ["momentum"],
    "ema": ["decay"],
    "median": [],
    "trimmed_mean": ["trim"],
    "krum": ["faulty"],
    "multi_krum": ["faulty", "keep"],
}


def native_strategy(name: str, options: Mapping[str, float | None], where: str = "") -> object:
    """Validates a merge strategy and converts it for the native module. None options are unset."""
    if name not in _STRATEGIES:
        raise InvalidArgument(f"strategy must be one of {', '.join(_STRATEGIES)}, got {name!r}")
    needed = _STRATEGIES[name]
    given = {option: value for option, value in options.items() if value is not None}
    if set(given) != set(needed):
        takes = " and ".join(f"{option}=" for option in needed) or "no options"
        raise InvalidArgument(
            f"the strategy {name!r} takes {takes}{where}, got {', '.join(given) or 'none'}"
        )
    return {name: given} if given else name


def average(
    models: Sequence[Mapping[str, ArrayLike]],
    weights: Sequence[float] | None = None,
    strategy: str = "mean",
    *,
    trim: float | None = None,
    faulty: int | None = None,
    keep: int | None = None,
) -> dict[str, Array]:
    """Merges models into one model with the same tensor names, dtypes and shapes.

    Integer tensors are treated as counters and merged by maximum. Contiguous arrays are read
    without a copy.

    Args:
        models: The models, each a mapping from tensor name to array.
        weights: A weight for each model, such as its number of training examples. Only "mean" and
            "multi_krum" accept weights. The other strategies do not trust self-reported weights.
        strategy: "mean", "median", "trimmed_mean", "krum" or "multi_krum".
        trim: For "trimmed_mean", the fraction of values to drop from each end.
        faulty: For "krum" and "multi_krum", the number of arbitrarily wrong models to tolerate.
        keep: For "multi_krum", the number of best models to average.
    """
    if strategy in ("speed", "momentum", "ema"):
        raise InvalidArgument(f"the strategy {strategy!r} needs a Server with consistency='rounds'")
    native = native_strategy(strategy, {"trim": trim, "faulty": faulty, "keep": keep})
    if weights is not None and strategy not in ("mean", "multi_krum"):
        raise InvalidArgument(f"the strategy {strategy!r} takes no weights")
    weights = [1.0] * len(models) if weights is None else weights
    if len(weights) != len(models) or not models:
        raise InvalidArgument(
            f"need some models and as many weights, got {len(models)} and {len(weights)}"
        )
    names, tensors = list(models[0]), list[list[Array]]()
    for number, model in enumerate(models):
        if different := set(model) ^ set(names):
            raise InvalidArgument(f"only one of the models 0 and {number} has {min(different)!r}")
        tensors.append([as_array(model[name], f"{name!r} of model {number}") for name in names])
        for name, own, first in zip(names, tensors[-1], tensors[0], strict=True):
            if (own.dtype, own.shape) != (first.dtype, first.shape):
                raise InvalidArgument(
                    f"{name!r} is {own.dtype} {own.shape} in model {number}, but {first.dtype} {first.shape} in model 0"
                )
    # Boolean masks are merged by maximum, like integer counters.
    given = [
        [own.view(np.uint8) if own.dtype == bool else own for own in model] for model in tensors
    ]
    try:
        merged = _native.average(list(zip(given, weights, strict=True)), to_json(native))
    except InvalidArgument as error:
        if error.kind != "bad_value" or error.details is None:
            raise
        name, number, value, place = (
            error.details[key] for key in ("table", "worker", "value", "place")
        )
        message = f"{names[int(name)]!r} of model {number} has {value} at {place}"
        raise failure("bad_value", message) from None
    return {
        name: from_output(output).view(first.dtype)
        for name, output, first in zip(names, merged, tensors[0], strict=True)
    }
