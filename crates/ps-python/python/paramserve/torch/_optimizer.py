"""A `torch.optim.Optimizer` whose steps the server takes."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, overload

import torch
from torch import Tensor, nn

from .. import Client, InvalidArgument, NotMember, StaleUpdate, Update
from .. import Optimizer as Options
from .._optimizers import native_optimizer
from ._embedding import _Rows
from ._mirror import Mirrors, to_numpy


class Optimizer(torch.optim.Optimizer):
    """Trains `model` through a server. Each `step()` is one atomic push, and loads the new weights.

    The first worker's parameters become the server's, and every other's are replaced by those. The
    server's copy is float32 (or float64), whatever the model's dtype and device.

    Args:
        optimizer: The options of the dense parameters, such as `paramserve.AdamW(lr=1e-3)`. A model
            of `Embedding`s alone needs none.
        params: Parameters or groups, as for `torch.optim`. Default: all. Embeddings are always trained,
            each in a group of its own, so with `[]` only they are.
        prefix: Goes before the names of the dense tables, for a server that holds several models.

    `refused` counts the steps that the server took for too late or too stale. Their gradients are
    dropped, and training goes on from the server's weights.
    """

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
        if client.consistency.startswith("rounds"):
            raise InvalidArgument("this server runs rounds; use paramserve.torch.Rounds")
        self.client, self.refused = client, 0
        self._dense_options, self._mirrors = optimizer, Mirrors(model, client, prefix)
        self._embeddings: dict[Tensor, _Rows] = {
            module.rows: module
            for module in model.modules()
            if isinstance(module, _Rows) and module.optimizer is not None
        }
        self._check_embeddings()
        #: What each parameter's table was created with.
        self._created: dict[Tensor, Options] = {}
        self._is_set_up = False
        defaults = optimizer or next(
            (module.optimizer for module in self._embeddings.values()), None
        )
        if defaults is None:
            raise InvalidArgument("pass an optimizer, such as paramserve.AdamW(lr=1e-3)")
        super().__init__(
            self._groups(self._mirrors.parameters if params is None else params), defaults.options()
        )
        if not self._created.keys() - self._embeddings.keys():
            self._mirrors.buffers = []  # They go with the dense layers, which someone else trains.
        else:
            frozen = [
                mirror
                for tensor, mirror in self._mirrors.parameters.items()
                if not tensor.requires_grad
            ]
            self._mirrors.attach([*frozen, *self._mirrors.buffers])
        self._mirrors.pull()
        self._compare_with_server()
        self._is_set_up = True
        model.register_load_state_dict_post_hook(_warn_of_loading)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds parameters of the model, and loads the server's values of them."""
        if param_group.get("maximize"):
            raise InvalidArgument("the server cannot maximize; negate the loss")
        super().add_param_group(param_group)
        for parameter in param_group["params"]:
            if parameter in self._embeddings:
                module = self._embeddings[parameter]
                assert module.optimizer is not None
                self._created[parameter] = module.optimizer
            elif parameter not in self._mirrors.parameters:
                raise InvalidArgument("a parameter in params= is not one of the model's")
            elif parameter.requires_grad:
                self._create(parameter, param_group)
        if self._is_set_up:
            self._mirrors.pull()

    @overload
    def step(self, closure: None = None, *, weight: float = 1.0) -> None: ...

    @overload
    def step(self, closure: Callable[[], float], *, weight: float = 1.0) -> float: ...

    def step(
        self, closure: Callable[[], float] | None = None, *, weight: float = 1.0
    ) -> float | None:
        """Pushes all gradients. `weight` is this worker's share of a sync step, such as its examples."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        try:
            self._mirrors.push(list(self._updates()), weight=weight)
        except (StaleUpdate, NotMember) as error:
            if isinstance(error, NotMember):
                if error.kind != "evicted":
                    raise
                self.client._native.join_after_eviction()
            self.refused += 1
            self._mirrors.pull()
        for module in self._embeddings.values():
            module._forget_gradient()
        return loss

    def pull(self) -> None:
        """Loads the server's dense weights without a step."""
        self._mirrors.pull()

    def assign(self) -> None:
        """Sets the server's dense weights to the model's, as after `load_state_dict`, with new moments."""
        for mirror in self._mirrors.shared():
            self.client.assign(mirror.table, to_numpy(mirror.tensor))
        self._mirrors.pull()

    def state_dict(self) -> dict[str, Any]:
        """The groups' options. The moments are on the server, so it warns."""
        warnings.warn(
            "the optimizer's moments are on the server, and not in this state_dict; save them with client.checkpoint(), or the weights alone with client.export()",
            stacklevel=2,
        )
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the groups' options."""
        if state_dict["state"]:
            warnings.warn("the moments in this state_dict are not sent to the server", stacklevel=2)
        super().load_state_dict({**state_dict, "state": {}})

    def _check_embeddings(self) -> None:
        modules = self._embeddings.values()
        if any(module.client is not self.client for module in modules):
            raise InvalidArgument("the embeddings and the optimizer must have the same client")
        if len({module.table for module in modules}) < len(modules):
            raise InvalidArgument("two embeddings train one table; use one module in both places")

    def _compare_with_server(self) -> None:
        """A table that existed keeps the options that no step can set."""
        tables = {table["name"]: table["optimizer"] for table in self.client.stats()["tables"]}
        for parameter, options in self._created.items():
            table = (self._embeddings.get(parameter) or self._mirrors.parameters[parameter]).table
            (ours,), (theirs,) = native_optimizer(options).values(), tables[table].values()
            for name in sorted(
                ours.keys() - {"learning_rate", "momentum", "beta1", "weight_decay"}
            ):
                if ours[name] != theirs[name]:
                    message = f"the table {table!r} exists, and keeps its {name} of {theirs[name]}"
                    return warnings.warn(f"{message} in place of {ours[name]}", stacklevel=3)

    def _groups(self, params: Iterable[Any]) -> list[dict[str, Any]]:
        """Gives each embedding a group of its own: its optimizer's options, under those of its group."""
        given, groups = list(params), []
        own = {
            rows: {**_options_of(module), "params": [rows]}
            for rows, module in self._embeddings.items()
        }
        for group in given if given and isinstance(given[0], dict) else [{"params": given}]:
            items = [group["params"]] if isinstance(group["params"], Tensor) else group["params"]
            tensors = [item[1] if isinstance(item, tuple) else item for item in items]
            for rows in own.keys() & set(tensors):
                own[rows].update(group, params=[rows])
            if dense := [tensor for tensor in tensors if tensor not in self._mirrors.placeholders]:
                groups.append({**group, "params": dense})
            else:
                groups += [own.pop(rows) for rows in tensors if rows in own]
        return groups + list(own.values())

    def _create(self, parameter: Tensor, group: Mapping[str, Any]) -> None:
        if self._dense_options is None:
            raise InvalidArgument(
                "the model has dense parameters; pass an optimizer for them, or params=[]"
            )
        options = dataclasses.replace(
            self._dense_options, **{name: group[name] for name in self._dense_options.options()}
        )
        self._mirrors.parameters[parameter].create(self.client, options)
        self._created[parameter] = options

    def _updates(self) -> Iterator[Update]:
        for group in self.param_groups:
            for parameter in (
                parameter for parameter in group["params"] if parameter.grad is not None
            ):
                if parameter not in self._created:
                    self._create(parameter, group)  # It was frozen until now.
                created = self._created[parameter]
                if parameter in self._embeddings:
                    if update := self._embeddings[parameter]._update(_rates(created, group)):
                        yield update
                else:
                    mirror = self._mirrors.parameters[parameter]
                    assert mirror.version is not None
                    if mirror.changes not in (None, parameter._version):
                        warnings.warn(
                            "a parameter was changed in place, and this step undoes that; call optimizer.assign() after such a change",
                            stacklevel=2,
                        )
                    yield Update(
                        mirror.table,
                        to_numpy(parameter.grad),
                        mirror.version,
                        **_rates(created, group),
                    )


def _options_of(module: _Rows) -> dict[str, Any]:
    return {} if module.optimizer is None else module.optimizer.options()


def _rates(created: Options, group: Mapping[str, Any]) -> dict[str, Any]:
    """What a step sends of a group's options. The others must be what its table was created with."""
    rates = {}
    for name, first in created.options().items():
        now = group[name]
        if name == "betas":
            rates["momentum"], name, first, now = float(now[0]), "betas[1]", first[1], now[1]
        if name in ("lr", "momentum", "weight_decay"):
            rates[name] = float(now)
        elif now != first:
            raise InvalidArgument(
                f"{name} is fixed when a table is created, so it cannot go from {first} to {now}"
            )
    return rates


def _warn_of_loading(_model: nn.Module, _keys: object) -> None:
    warnings.warn(
        "the next step replaces these weights with the server's; call optimizer.assign() to keep them",
        stacklevel=2,
    )
