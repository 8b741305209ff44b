"""Validates and converts a request's arrays against the dtypes and shapes of the tables."""

import json
import operator
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base.arrays import Array, as_array, as_keys, dtype_named, empty
from ._base.errors import InvalidArgument, failure
from ._messages import Read, Update, Version

Keys = NDArray[np.uint64] | None


class Form(NamedTuple):
    """The dtype and shape of a dense table or buffer, or of one row of a row table."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    has_rows: bool


class Catalog:
    """A client's cache of table dtypes and shapes, refreshed from the server on a miss."""

    def __init__(self, client: _native.Client, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._replication: dict[str, Any] = {}
        self.forms: dict[str, Form] = {}

    def form(self, table: str, has_rows: bool) -> Form:
        """Returns a table's form. Raises if the table is missing or does not match `has_rows`."""
        if table not in self.forms or self.forms[table].has_rows != has_rows:
            self.refresh()
        if (form := self.forms.get(table)) is None:
            message = f'table "{table}" does not exist; create it first'
            raise failure("unknown_table", message, {"table": str(table)})
        if form.has_rows != has_rows:
            kind = "holds rows, so it needs" if form.has_rows else "is one tensor, so it takes no"
            raise failure("wrong_kind", f'table "{table}" {kind} keys')
        return form

    def forget(self, action: Mapping[str, Any]) -> None:
        """Forgets only the forms that `action` may change, since a refresh needs every server."""
        if "restore" in action:
            self.forms.clear()
        for table in [action.get("drop"), *action.get("rename", ())]:
            self.forms.pop(str(table), None)

    def refresh(self) -> None:
        """Reloads the forms of all tables from the server."""
        stats = json.loads(self._client.stats())
        tables, self._replication = stats["tables"], stats.get("replication", {})
        for gone in self.forms.keys() - {table["name"] for table in tables}:
            self.forms.pop(gone, None)
        for table in tables:
            kind, layout = table["layout"].popitem()
            if kind == "rows":
                self.forms[table["name"]] = Form(np.dtype("f4"), (layout["width"],), True)
            elif layout["dtype"] != "bf16" or "bfloat16" in np.sctypeDict:
                self.forms[table["name"]] = Form(
                    dtype_named(layout["dtype"]), tuple(layout["shape"]), False
                )

    def values(self, table: str, keys: ArrayLike | None, values: ArrayLike) -> tuple[Keys, Array]:
        """Returns the flattened keys, and the values converted to the table's dtype."""
        array = as_array(values, f'table "{table}"', self.form(table, keys is not None).dtype)
        if keys is None:
            return None, array
        numbers = as_keys(keys)
        if numbers.ndim > 1 and array.shape[:-1] == numbers.shape:
            array = array.reshape(numbers.size, array.shape[-1])
        return numbers.reshape(-1), array

    def update(self, update: Update) -> "_native._Update":
        """Converts an update to the form that the native module takes."""
        keys, values = self.values(update.table, update.keys, update.values)
        version = update.version
        stamps = (
            version.servers
            if isinstance(version, Version)
            else ((None, _count(version, "version")),)
        )
        return update.table, keys, values, stamps, (update.lr, update.momentum, update.weight_decay)

    def reading(self, read: Read) -> "tuple[_native._Reading, Array]":
        """Converts a read for the native module, and returns it with its output array."""
        try:
            return self._reading(read)
        except InvalidArgument:
            self.refresh()  # Another client may have replaced the table.
            self._wait_for_replica(read)
            return self._reading(read)

    def _wait_for_replica(self, read: Read) -> None:
        """Waits for a table that a replica may only not have yet."""
        deadline = time.monotonic() + self._timeout
        while (
            read.table not in self.forms
            and self._replication.get("role") in ("reader", "standby")
            and (read.at_least is not None or not self._replication["is_serving"])
        ):
            if time.monotonic() > deadline:
                cause = self._replication["problem"] or f'has no table "{read.table}"'
                waited = f"the read waited {self._timeout:g} s for the replica"
                raise failure("behind", f"{waited}, which {cause}")
            time.sleep(0.01)
            self.refresh()

    def _reading(self, read: Read) -> "tuple[_native._Reading, Array]":
        dtype, shape, _ = self.form(read.table, read.keys is not None)
        keys, out = None, read.out
        if read.keys is not None:
            numbers = as_keys(read.keys)
            keys, shape = numbers.reshape(-1), numbers.shape + shape
        if out is None:
            out = empty(shape, dtype)
        elif not (
            isinstance(out, np.ndarray)
            and out.flags.writeable
            and (out.dtype, out.shape) == (dtype, shape)
        ):
            raise InvalidArgument(
                f'table "{read.table}": out must be a writable {dtype} array of shape {shape}'
            )
        is_direct = out.flags.c_contiguous and out.flags.aligned
        at_least = None if read.at_least is None else _count(read.at_least, "at_least")
        target = out if is_direct else None
        return (read.table, keys, read.lookup, read.rounded, at_least, target), out


def _count(version: int, argument: str) -> int:
    if not (hasattr(version, "__index__") and 0 <= version < 2**64):
        raise InvalidArgument(f"{argument} must be one that a pull or a push gave, got {version!r}")
    return operator.index(version)
