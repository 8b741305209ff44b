"""Manages an embedding's row table: creating the table, and saving, loading and copying rows."""

import copy
import secrets
import warnings
import weakref
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from .. import SGD, Client, InvalidArgument, Optimizer, Server, TableOptions
from .._rows import Init, check_table_options, init_of
from ._gradient import RowGradient
from ._state import MAX_STATE_BYTES, TableState, read_states, replace_rows
from ._tensors import as_ids


class HasRows(nn.Module):
    """A module whose only parameter, `rows`, is a placeholder for rows stored on the server."""

    # A state dict of version 1 has no rows.
    _version = 2
    max_state_bytes = MAX_STATE_BYTES
    """The size limit, in bytes of keys and rows, for `state_dict` and `copy.deepcopy`."""

    def __init__(
        self,
        client: Client,
        table: str,
        dim: int,
        optimizer: Optimizer | None,
        init: Init,
        options: TableOptions,
    ) -> None:
        super().__init__()
        check_table_options(options)
        self.client, self.table, self.embedding_dim, self.optimizer = client, table, dim, optimizer
        if optimizer is not None and client.role != "read":
            client.create_rows(table, dim, optimizer, init=init, **options)
        elif (width := client.pull_rows(table, [])[0].shape[1]) != dim:
            raise InvalidArgument(f"the table {table!r} has rows of {width} values, not {dim}")
        self.rows = nn.Parameter(torch.zeros(1, dim), requires_grad=optimizer is not None)
        self._gradient = RowGradient(table, self.rows)
        #: @private Whether a state dict was loaded since the module's last optimizer was created.
        self.was_just_loaded = False

    def forget_fetches(self) -> None:
        """Discards the prefetched rows."""
        raise NotImplementedError

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copies the module, and its current rows to an in-process server of the copied model."""
        twin = memo[id(self)] = object.__new__(type(self))
        own = {name: value for name, value in vars(self).items() if name != "_gradient"}
        vars(twin).update(copy.deepcopy(own, memo))
        if id(self._gradient) not in memo:
            twin.rows.data, twin.rows.grad = twin.rows.new_zeros(1, self.embedding_dim), None
            memo[id(self._gradient)] = RowGradient(self.table, twin.rows)
        if id(self.client._native) not in memo:
            server = Server(shards=1)
            memo[id(self.client._native)] = client = server.connect(role="guest")
            weakref.finalize(client, server.close)
        twin._gradient, twin.client = memo[id(self._gradient)], memo[id(self.client._native)]
        self._copy_table(twin.client)
        return twin

    def _copy_table(self, client: Client) -> None:
        if self.table in (copied := client._tables()):
            return
        state, table = self._read_state(), self.client._tables()[self.table]
        # A row's initial values depend on the table's original name, so create it under that name,
        # which another table may have by now.
        first_name, spare_name = table["origin"] or self.table, secrets.token_hex()
        if first_name in copied:
            client.rename(first_name, spare_name)
        # The precision also rounds the initial values.
        dtype = table.get("dtype")
        client.create_rows(first_name, self.embedding_dim, SGD(), init=init_of(table), dtype=dtype)
        if first_name != self.table:
            client.rename(first_name, self.table)
        if first_name in copied:
            client.rename(spare_name, first_name)
        replace_rows(client, self.table, state.keys, state.weights)

    def _read_state(self) -> TableState:
        return read_states(
            self.client, [self.table], {self.table: self.max_state_bytes}, with_moments=False
        )[self.table]

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        state = self._read_state()
        self._gradient.watch_copy(state.weights)
        destination[f"{prefix}keys"], destination[f"{prefix}rows"] = state.keys, state.weights

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Mapping[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        own = {
            key.removeprefix(prefix): value
            for key, value in state_dict.items()
            if key.startswith(prefix)
        }
        if "weight" in own:  # The state dict comes from an `nn.Embedding`.
            own.update(keys=torch.arange(len(own["weight"])), rows=own.pop("weight"))
        unexpected_keys.extend(prefix + name for name in own.keys() - {"keys", "rows"})
        if "keys" in own and "rows" in own:
            keys = self._checked_ids(own["rows"], own["keys"])
            replace_rows(self.client, self.table, keys, own["rows"])
            self.forget_fetches()
            self._gradient.watch_copy(None)
            self.was_just_loaded = True
        elif own or local_metadata.get("version", 1) > 1:
            missing_keys.extend(prefix + name for name in ("keys", "rows") if name not in own)
        else:
            warnings.warn(
                f"this state dict has no rows, so those of {self.table!r} stay as the server has them",
                stacklevel=2,
            )

    def _checked_ids(self, weight: Tensor, ids: Tensor) -> Tensor:
        keys = as_ids(ids)
        if weight.shape != (*keys.shape, self.embedding_dim) or len(keys.unique()) != len(keys):
            raise InvalidArgument(
                f"expected distinct ids with a row of {self.embedding_dim} each, got {tuple(keys.shape)} ids and weights of {tuple(weight.shape)}"
            )
        return keys
