"""Turns text ids into row keys."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base.errors import InvalidArgument


def hash_ids(ids: ArrayLike | Iterable[str | bytes]) -> NDArray[np.int64]:
    """Returns an int64 key for each text id, the same on every host and in every release.

    A key is the 64-bit XXH3 hash, with seed 0, of the id's bytes or its UTF-8 text. The text is not
    trimmed or normalized. The result has the shape of `ids`, which may be nested lists, an array or
    a column of a data frame.
    """
    is_sized = isinstance(ids, list | tuple | str | bytes) or hasattr(ids, "__array__")
    array = np.asarray(list(ids) if isinstance(ids, Iterable) and not is_sized else ids, object)
    if array.size and isinstance(array.flat[0], list | tuple | np.ndarray):
        raise InvalidArgument("the lists of ids differ in length; hash them as one flat list")
    return _native.hash_ids(array.flat).reshape(array.shape)
