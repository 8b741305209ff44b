"""Converts user input to the arrays and JSON that the native module takes, and converts back."""

import json
import math
import operator
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .errors import InvalidArgument

Array: TypeAlias = NDArray[Any]
StrPath: TypeAlias = str | os.PathLike[str]

# The allocator recycles smaller arrays well enough.
_LEAST_RECYCLED_BYTES = 128 << 10

_DTYPES = {
    "f16": "f2",
    "f32": "f4",
    "f64": "f8",
    "u8": "u1",
    "i8": "i1",
    "i16": "i2",
    "i32": "i4",
    "i64": "i8",
}


def dtype_named(name: str) -> np.dtype[Any]:
    """Returns the NumPy dtype for one of the server's dtype names."""
    try:
        return np.dtype(_DTYPES.get(name, "bfloat16"))
    except TypeError:
        raise InvalidArgument("NumPy has no bfloat16 of its own; import ml_dtypes first") from None


def from_output(output: tuple[NDArray[np.uint8], str, list[int]]) -> Array:
    """Wraps a tensor from the native module as an array, without a copy."""
    data, dtype, shape = output
    return data.view(dtype_named(dtype)).reshape(shape)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Like `np.empty`, but a large array reuses the memory of an earlier one that is gone."""
    if (size := math.prod(shape) * dtype.itemsize) < _LEAST_RECYCLED_BYTES:
        return np.empty(shape, dtype)
    return _native.buffer(size)[0].view(dtype).reshape(shape)


def is_real(dtype: np.dtype[Any]) -> bool:
    """Returns whether `dtype` is a floating-point type, including bfloat16."""
    return dtype.kind == "f" or dtype.name == "bfloat16"


def as_array(values: ArrayLike, what: str, dtype: np.dtype[Any] | None = None) -> Array:
    """Returns `values` as a contiguous, aligned array of `dtype`, copying only if necessary."""
    if np.ma.is_masked(values):
        raise InvalidArgument(f"{what}: the array has masked values; fill them first")
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f"{what}: cannot make an array of it: {error}") from error
    if dtype is None:
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    is_integer = array.dtype.kind in "iub"
    if not (is_integer or (is_real(array.dtype) and (is_real(dtype) or array.size == 0))):
        raise InvalidArgument(f"{what}: cannot take {array.dtype} values for {dtype}")
    with np.errstate(over="ignore"):  # The server rejects infinities and reports their index.
        converted = np.array(array, dtype, order="C")
    if not is_real(dtype) and not np.array_equal(converted, array):
        raise InvalidArgument(f"{what}: a value does not fit {dtype}")
    return converted


def as_keys(keys: ArrayLike) -> NDArray[np.uint64]:
    """Converts integer keys of any shape to uint64. A negative key keeps its int64 bit pattern."""
    if isinstance(keys, list | tuple) and not any(map(np.ndim, keys[:1])):
        return np.array([_key(key) for key in keys], np.uint64)  # NumPy might infer a float dtype.
    array = as_array(keys, "keys")
    if array.dtype.kind not in "iu" and array.size > 0:
        raise InvalidArgument(f"keys must be integers, got {array.dtype}")
    return array.view(np.uint64) if array.dtype == np.int64 else array.astype(np.uint64, copy=False)


def _key(key: Any) -> int:
    if isinstance(key, bool | np.bool_) or not hasattr(key, "__index__"):
        raise InvalidArgument(f"keys must be integers, got {key!r}")
    if not -(2**63) <= (number := operator.index(key)) < 2**64:
        raise InvalidArgument(f"the key {number} does not fit 64 bits")
    return number % 2**64


def to_json(options: object) -> str:
    """Serializes options for the native module. NumPy and PyTorch scalars become numbers."""
    try:
        return json.dumps(options, allow_nan=False, default=_plain)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"options must be finite numbers, text or flags: {error}") from None


def _plain(value: Any) -> object:
    return value.item() if hasattr(value, "item") else os.fspath(value)


def check_keywords(given: Mapping[str, object], described: type) -> None:
    """Raises `TypeError` for a keyword that the `TypedDict` `described` does not declare."""
    if unknown := given.keys() - described.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
