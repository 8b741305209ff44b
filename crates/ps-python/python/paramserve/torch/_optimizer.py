"""A `torch.optim.Optimizer` whose updates are applied by the server."""

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NoReturn, overload

import numpy as np
import torch
from torch import Tensor, nn

from .. import Client, Error, InvalidArgument, StaleUpdate, Update, _native
from .. import Optimizer as Options
from .._base.errors import CannotPickle
from ._embeddings import exclude_from_ddp
from ._groups import as_groups, rates_of, tie, with_embeddings, with_options
from ._mirror import Mirror, Mirrors
from ._rows import HasRows
from ._scaling import unscale
from ._state import read_states, write_state
from ._tensors import to_numpy

# The weight of the push for a skipped step. The server rejects a weight of exactly 0.
_NO_SHARE = 1e-30
# The client of each model's latest optimizer.
_CLIENTS: "weakref.WeakKeyDictionary[nn.Module, weakref.ref[Client]]" = weakref.WeakKeyDictionary()
_OPTIMIZERS: "weakref.WeakSet[Optimizer]" = weakref.WeakSet()


class Optimizer(torch.optim.Optimizer):
    """Trains `model` through a server. Each `step()` pushes atomically and loads the new weights.

    The first worker's parameters initialize the server's weights, which then replace every other
    worker's parameters. The server stores float32 (or float64), whatever the model's dtype and
    device. In-place changes to the weights are sent with the next step, and keep the optimizer
    state.

    The attribute `refused` counts the steps that the server rejected as too late, too stale or from
    before a restore. Their gradients are dropped, and training continues from the server's weights.

    Args:
        optimizer: The optimizer for the dense parameters, such as `paramserve.AdamW(lr=1e-3)`. Not
            needed if the model has only `Embedding`s.
        params: Parameters or parameter groups, as in `torch.optim`. Default: all parameters.
            Embeddings are always trained, each in its own group, so `[]` trains only the
            embeddings. If several optimizers each cover a part of one model, the first trains the
            embeddings.
        prefix: A prefix for the dense tables' names, for a server that holds several models.
    """

    _steps_on_a_server = True

    def __init__(
        self,
        model: nn.Module,
        client: Client,
        optimizer: Options | None = None,
        params: Iterable[Tensor] | Iterable[dict[str, Any]] | None = None,
        *,
        prefix: str = "",
    ) -> None:
        if not isinstance(model, nn.Module):
            raise InvalidArgument("pass the model itself; its parameters or groups go in params=")
        if not isinstance(optimizer, Options | None):
            raise InvalidArgument(
                f"expected options such as paramserve.AdamW(lr=1e-3), got a {type(optimizer).__module__} object"
            )
        if client.consistency.startswith("rounds"):
            raise InvalidArgument("this server runs rounds; use paramserve.torch.Rounds")
        self.client, self.refused = client, 0
        self._dense_options, self._mirrors = optimizer, Mirrors(model, client, prefix)
        self._model = weakref.ref(model)
        given = as_groups(self._mirrors.parameters if params is None else params)
        owners = tie(self._mirrors.embeddings, client)
        listed = {
            owners[one].rows if one in owners else one for group in given for one in group["params"]
        }
        self._embeddings: dict[Tensor, HasRows] = {
            module.rows: module
            for module in owners.values()
            if module.optimizer is not None and _is_free_for(module, listed)
        }
        #: The options of each parameter's table.
        self._created: dict[Tensor, Options] = {}
        #: Local weights that were replaced by an existing table's, kept until the first step.
        self._displaced: dict[Mirror, Tensor] = {}
        self._is_set_up = False
        self._follows_another = (
            self._mirrors.has_had_an_optimizer() or _CLIENTS.get(model, lambda: None)() is client
        )
        defaults = optimizer or next(
            (module.optimizer for module in self._embeddings.values()), None
        )
        if defaults is None:
            raise InvalidArgument("pass an optimizer, such as paramserve.AdamW(lr=1e-3)")
        super().__init__(
            with_embeddings(given, self._embeddings.values(), owners), defaults.options()
        )
        self._trains_dense = bool(self._created.keys() - self._embeddings.keys())
        if self._trains_dense:
            self._mirrors.attach(
                mirror
                for tensor, mirror in self._mirrors.parameters.items()
                if not tensor.requires_grad
            )
            self._mirrors.attach(self._mirrors.buffers)
            if self._follows_another:
                self._mirrors.send_buffers(all_with_tables=True)
        else:
            self._mirrors.buffers = []  # Buffers belong to the optimizer of the dense layers.
        if any(module.was_just_loaded for module in self._mirrors.embeddings):
            self._mirrors.send_changes(
                is_loaded=True
            )  # The dense weights must match the rows that were just loaded.
        elif not self._follows_another:
            found = [
                mirror for mirror in self._mirrors.shared() if mirror.table in self._mirrors.found
            ]
            self._displaced = {
                mirror: mirror.tensor.detach().to("cpu", copy=True) for mirror in found
            }
        self._pull()
        for module in self._mirrors.embeddings:
            module.was_just_loaded = False
        self._is_set_up = True
        # Other workers wait for every step, so `GradScaler` must call `step` even on overflow.
        self._step_supports_amp_scaling = _has_peers(client)
        if self._embeddings:
            exclude_from_ddp(model)
        if _after_loading not in model._load_state_dict_post_hooks.values():
            model.register_load_state_dict_post_hook(_after_loading)
        _OPTIMIZERS.add(self)
        _CLIENTS[model] = weakref.ref(client)
        client._followers.add(self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds a group of the model's parameters, and loads their values from the server."""
        if param_group.get("maximize"):
            raise InvalidArgument("the server cannot maximize; negate the loss")
        if self._is_set_up:
            self._mirrors.send_changes()
        try:
            super().add_param_group(param_group)
        except ValueError as error:
            raise InvalidArgument(
                f"{error}; an embedding has a group from the start, and trains once it requires a gradient"
            ) from None
        for parameter in param_group["params"]:
            if parameter in self._embeddings:
                self._take_over(self._embeddings[parameter])
            elif parameter not in self._mirrors.parameters:
                raise InvalidArgument(
                    "a parameter in params= was not one of the model's when this optimizer was made; make a new optimizer"
                )
            elif parameter.requires_grad:
                self._create(parameter, param_group)
        if self._is_set_up:
            self._pull()

    @overload
    def step(self, closure: None = None, *, weight: float = 1.0) -> None: ...

    @overload
    def step(self, closure: Callable[[], float], *, weight: float = 1.0) -> float: ...

    def step(
        self, closure: Callable[[], float] | None = None, *, weight: float = 1.0
    ) -> float | None:
        """Pushes all gradients, and loads the updated weights into the model.

        `weight` is this worker's weight in the mean of a sync step, such as its batch size.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._displaced.clear()
        self._mirrors.send_changes()
        is_finite = unscale(self, None if self._trains_dense else list(self._mirrors.parameters))
        updates = list(self._updates()) if is_finite else []
        if not is_finite and not self.client.consistency.startswith("sync"):
            return loss
        try:
            versions = self._mirrors.push(
                updates, weight=weight if is_finite else _NO_SHARE
            ).versions
        except Error as error:
            if error.kind == "evicted":
                self.client._native.join_after_eviction()
            elif not (isinstance(error, StaleUpdate) or self._has_lost_a_dense_table(error)):
                raise
            self.refused += 1
            self._reload(with_local=error.kind in ("table_changed", "unknown_table"))
            return loss
        self._mirrors.note_values()
        # A gradient that is not cleared is pushed again next step, so advance its version.
        stepped = {
            update.table: version for update, version in zip(updates, versions, strict=False)
        }
        for module in self._embeddings.values():
            module._gradient.version = stepped.get(module.table, module._gradient.version)
        return loss

    def pull(self) -> None:
        """Loads the server's dense weights without taking a step, discarding local changes."""
        self._reload()

    def assign(self) -> None:
        """Sets the server's dense weights to the model's, and resets their optimizer state."""
        for mirror in self._mirrors.shared():
            self.client.assign(mirror.table, to_numpy(mirror.tensor))
        self.pull()

    def send_changes(self) -> None:
        """@private"""
        if not self._is_replaced():
            self._mirrors.send_changes()
            self._mirrors.send_buffers()

    def expect(self, tensors: Collection[str]) -> None:
        """@private A buffer has no table until it changes, and needs one to be loaded."""
        for mirror in () if self._is_replaced() else self._mirrors.buffers:
            if any(
                f".{name}".endswith(f".{mirror.table}") or mirror.table.endswith(f".{name}")
                for name in tensors
            ):
                mirror.create_table(self.client)

    def follow(self) -> None:
        """@private"""
        if not self._is_replaced():
            self._reload()

    def _reload(self, *, with_local: bool = True) -> None:
        """Reloads the model from the server, where some tables may no longer exist."""
        tables = self.client._tables()
        self._mirrors.attach_anew(tables)
        for parameter, mirror in self._mirrors.parameters.items():
            if mirror.version is None:
                self._created.pop(parameter, None)
        self._pull(with_local=with_local)
        for module in self._mirrors.embeddings:
            module.forget_fetches()
        for module in (module for module in self._embeddings.values() if module.table in tables):
            module._gradient.version = self.client.pull_rows(module.table, [])[1]

    def state_dict(self) -> dict[str, Any]:
        """Returns the parameter groups and the server's optimizer state, in PyTorch's format.

        Each parameter has its step count and moments. An embedding also has the `keys` of its rows.
        """
        saved, tables = super().state_dict(), self._tables()
        limits = {module.table: module.max_state_bytes for module in self._embeddings.values()}
        states = read_states(self.client, list(tables.values()), limits)
        for number, parameter in self._numbered(saved):
            keys, _, moments, steps = states[tables[parameter]]
            saved["state"][number] = entry = {
                "step": torch.tensor(float(steps), dtype=torch.float64),
                **moments,
            }
            if parameter in self._embeddings:
                entry["keys"] = keys
            else:
                entry["weights_checksum"] = torch.tensor(_checksum_of(parameter))
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the parameter groups, and uploads the optimizer state to the server.

        State dicts from `torch.optim` are accepted too. A state dict with an empty "state" leaves
        the server's optimizer state unchanged.
        """
        try:
            super().load_state_dict({**state_dict, "state": {}})
        except ValueError as error:
            raise InvalidArgument(
                f"{error}; each embedding has a group of its own here, after the others"
            ) from None
        states = state_dict["state"]
        for number, parameter, group in _numbered_in(self.param_groups, state_dict["param_groups"]):
            if parameter not in self._created and number in states:
                self._create(parameter, group)
            elif parameter in self._created:
                self._follow_options(parameter, group)
        if not states:
            return
        self.send_changes()
        names, tables = self._tables(), self.client._tables()
        own = {
            parameter: states.get(number, {}) for number, parameter in self._numbered(state_dict)
        }
        for parameter, state in own.items():
            write_state(self.client, tables[names[parameter]], state)
        for module in self._embeddings.values():
            module._gradient.has_own_state = True
        self._bring_back_displaced(own)
        self._reload()

    def __getstate__(self) -> NoReturn:
        raise CannotPickle(
            "an optimizer whose state is on a server cannot be copied or pickled; use its state_dict(), or client.snapshot(name)"
        )

    def _pull(self, *, with_local: bool = False) -> None:
        self._mirrors.pull(with_local=with_local)
        self._mirrors.note_values()

    def _has_lost_a_dense_table(self, error: Error) -> bool:
        """A restore removes the tables of layers that were first trained after its snapshot."""
        table = (error.details or {}).get("table") if error.kind == "unknown_table" else None
        return any(mirror.table == table for mirror in self._mirrors.shared())

    def _bring_back_displaced(self, states: Mapping[Tensor, Mapping[str, Any]]) -> None:
        """Restores the displaced local weights if `states` was saved together with them.

        Lightning loads a model's weights before it creates the optimizer, which then replaces them
        with the server's. The checksums in the optimizer state identify them as checkpoint weights.
        """
        displaced, self._displaced = self._displaced, {}
        matches = [
            int(state.get("weights_checksum", -1)) == _checksum_of(displaced[mirror])
            for parameter, state in states.items()
            if (mirror := self._mirrors.parameters.get(parameter)) and mirror in displaced
        ]
        if matches and all(matches):
            for mirror, values in displaced.items():
                mirror.tensor.detach().copy_(values)
            self._mirrors.send_changes(is_loaded=True)

    def _is_replaced(self) -> bool:
        return any(mirror.is_replaced for mirror in self._mirrors.parameters.values())

    def _tables(self) -> dict[Tensor, str]:
        return {
            parameter: (
                self._embeddings.get(parameter) or self._mirrors.parameters[parameter]
            ).table
            for parameter in self._created
        }

    def _numbered(self, saved: Mapping[str, Any]) -> list[tuple[int, Tensor]]:
        """Returns the parameters that have tables, with their indices in the state dict `saved`."""
        numbered = _numbered_in(self.param_groups, saved["param_groups"])
        return [
            (number, parameter) for number, parameter, _ in numbered if parameter in self._created
        ]

    def _create(self, parameter: Tensor, group: Mapping[str, Any]) -> None:
        if self._dense_options is None:
            raise InvalidArgument(
                "the model has dense parameters; pass an optimizer for them, or params=[]"
            )
        mirror, options = (
            self._mirrors.parameters[parameter],
            with_options(self._dense_options, group),
        )
        earlier, self._created[parameter] = mirror.create(self.client, options), options
        if earlier is not None and self._follows_another:
            # As in PyTorch, a new optimizer keeps the model's weights and has fresh state.
            if mirror.checksum != earlier.checksum:
                self._mirrors.overwrite(mirror, earlier.version)
            self._reset_state(mirror.table)
        elif self._is_set_up and self.client.snapshots():
            mirror.first = parameter.detach().to(
                "cpu", copy=True
            )  # Restoring an existing snapshot would remove this table.

    def _take_over(self, module: HasRows) -> None:
        """Takes an embedding from its previous optimizer, as only one may push a table's rows."""
        assert module.optimizer is not None
        self._created[module.rows] = module.optimizer
        earlier = _owner_of(module)
        if earlier is not None and earlier is not self:
            del earlier._embeddings[module.rows], earlier._created[module.rows]
            for group in earlier.param_groups:
                group["params"] = [one for one in group["params"] if one is not module.rows]
        if module._gradient.has_own_state:
            self._reset_state(module.table)

    def _reset_state(self, table: str) -> None:
        if (found := self._mirrors.found.get(table)) and found["steps"] > 0:
            write_state(self.client, found, {})

    def _follow_options(self, parameter: Tensor, group: Mapping[str, Any]) -> None:
        """Alters the table if `group` changes options that a step cannot send."""
        created = self._created[parameter]
        try:
            rates_of(created, group)
        except InvalidArgument:
            self._created[parameter] = with_options(created, group)
            self.client.alter(self._tables()[parameter], self._created[parameter])

    def _updates(self) -> Iterator[Update]:
        """Yields an update for each gradient, whose values are still the tensor."""
        for group in self.param_groups:
            rates: dict[int, dict[str, Any]] = {}
            for parameter in group["params"]:
                if (gradient := parameter.grad) is None:
                    continue
                if parameter not in self._created:
                    self._create(parameter, group)  # The parameter was frozen until now.
                created = self._created[parameter]
                own = rates.get(id(created)) or rates.setdefault(
                    id(created), rates_of(created, group)
                )
                if parameter in self._embeddings:
                    if update := self._embeddings[parameter]._gradient.update(own):
                        yield update
                else:
                    mirror = self._mirrors.parameters[parameter]
                    mirror.check_still_its_own()
                    assert mirror.version is not None
                    yield Update(mirror.table, gradient, mirror.version, **own)


def _owner_of(module: HasRows) -> Optimizer | None:
    return next((one for one in list(_OPTIMIZERS) if module.rows in one._embeddings), None)


def _is_free_for(module: HasRows, listed: set[Tensor]) -> bool:
    """Returns whether a new optimizer of the parameters `listed` should train `module`.

    An optimizer for a disjoint part of the model leaves the embedding with its current optimizer.
    """
    owner = _owner_of(module)
    return owner is None or not listed or not listed.isdisjoint(owner._created)


def _numbered_in(
    groups: list[dict[str, Any]], saved: list[dict[str, Any]]
) -> Iterator[tuple[int, Tensor, dict[str, Any]]]:
    for group, numbers in zip(groups, saved, strict=True):
        for number, parameter in zip(numbers["params"], group["params"], strict=True):
            yield number, parameter, group


def _checksum_of(parameter: Tensor) -> int:
    return _native.checksums([np.require(to_numpy(parameter), requirements=["C", "A"])])[0]


def _has_peers(client: Client) -> bool:
    if not client.consistency.startswith("sync"):
        return torch.distributed.is_available() and torch.distributed.is_initialized()
    return bool(client.stats()["consistency"]["sync"]["workers"] > 1)


def _after_loading(model: nn.Module, _keys: object) -> None:
    """Sends weights to the server after `load_state_dict`.

    A copied model inherits this hook but has no optimizer, so the optimizer is looked up by model.
    """
    for optimizer in list(_OPTIMIZERS):
        if (
            optimizer._model() is model
            and optimizer.client._on_close
            and not optimizer._is_replaced()
        ):
            optimizer._displaced.clear()
            optimizer._mirrors.send_changes(is_loaded=True)
