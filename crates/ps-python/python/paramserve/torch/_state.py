"""Moves whole tables and their optimizer state between the server and state dicts."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import Client, InvalidArgument, _native
from .._base.arrays import Array, as_keys, from_output
from ._tensors import as_ids, to_numpy

MAX_STATE_BYTES = 2 << 30
_PAGE_VALUES = 1 << 20


class TableState(NamedTuple):
    """A table's weights and optimizer state. `keys` is empty for a dense table."""

    keys: Tensor
    weights: Tensor
    moments: dict[str, Tensor]
    steps: int


def read_states(
    client: Client, tables: Sequence[str], limits: Mapping[str, int], *, with_moments: bool = True
) -> dict[str, TableState]:
    """Reads `tables` at one point in time. `limits` caps each row table's size in bytes."""
    for name, table in client._tables().items():
        if (
            name in limits
            and (size := table["rows"] * (8 + 4 * table["layout"]["rows"]["width"])) > limits[name]
        ):
            raise InvalidArgument(
                f"the rows of {name!r} take {size:,} bytes, and a state dict or a copy holds at most {limits[name]:,}; keep them on the server with client.snapshot(name), or raise the module's max_state_bytes"
            )

    def tensor(output: "_native._Output") -> Tensor:
        return torch.from_numpy(from_output(output))

    return {
        state["table"]: TableState(
            tensor(state["keys"]),
            tensor(state["weights"]),
            {name: tensor(moment) for name, moment in state["moments"]},
            state["steps"],
        )
        for state in client._native.states(tables, with_moments)
    }


def replace_rows(client: Client, table: str, keys: Tensor, rows: Tensor) -> None:
    """Makes a table hold exactly these rows, and keeps their optimizer state.

    No row holds a wrong value in between, so all workers may call this concurrently.
    """
    stats, ids = client._tables()[table], keys.numpy()
    client._native.check_room_for(table, as_keys(ids))
    # Each page advances the version, so use few enough pages that the first rows do not expire.
    page = max(_PAGE_VALUES // rows.shape[1], -(-len(ids) // (stats["expiry"] or len(ids) + 1)), 1)
    if len(later := np.setdiff1d(_stored_keys(client, table), ids)) > 0:
        client.delete_rows(table, later)
    for start in range(0, len(ids), page):
        client._overwrite(table, ids[start : start + page], to_numpy(rows[start : start + page]))


def write_state(client: Client, table: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    """Sets a table's optimizer state from a state dict entry. Missing state is reset."""
    names = _native.moments(json.dumps(table["optimizer"]))
    given = [to_numpy(state[name]) for name in names if state.get(name) is not None]
    if len(given) < len(names) and any(
        isinstance(one, Tensor) and one.ndim for one in state.values()
    ):
        raise InvalidArgument(
            f"the state for {table['name']!r} has {sorted(state)}, and its optimizer needs {names}"
        )
    keys = np.zeros(0, np.int64)
    if "rows" not in table["layout"]:
        fresh = _fresh_moment(table, table["layout"]["dense"]["shape"])
        moments = [
            np.require(one, fresh.dtype, ["C", "A"]) for one in given or [fresh] * len(names)
        ]
    elif names:
        if given:  # The optimizer state of an `nn.Embedding` has no keys.
            keys = as_ids(state["keys"]).numpy() if "keys" in state else np.arange(len(given[0]))
        others = np.setdiff1d(_stored_keys(client, table["name"]), keys)
        fresh = _fresh_moment(table, [len(others), table["layout"]["rows"]["width"]])
        if any(one.shape != (len(keys), *fresh.shape[1:]) for one in given):
            raise InvalidArgument(
                f"the state for {table['name']!r} does not have the shape of its rows"
            )
        moments = [
            np.concatenate([one, fresh], dtype="f4") for one in given or [fresh[:0]] * len(names)
        ]
        keys = np.concatenate([keys, others])
    else:
        moments = []
    # PyTorch's SGD has no step count, but has a momentum buffer after its first step.
    steps = int(state.get("step", bool(given)))
    client._native.set_state(json.dumps(table), as_keys(keys), moments, steps)


def _fresh_moment(table: Mapping[str, Any], shape: Sequence[int]) -> Array:
    ((kind, options),), (layout,) = table["optimizer"].items(), table["layout"].values()
    return np.full(
        shape[:-1] if kind == "rowwise_adagrad" else shape,
        options.get("initial_accumulator", 0.0),
        "f8" if layout.get("dtype") == "f64" else "f4",
    )


def _stored_keys(client: Client, table: str) -> np.ndarray[Any, np.dtype[np.int64]]:
    return np.concatenate([np.zeros(0, np.int64), *(keys for keys, _ in client.scan(table))])
