"""Assigns embeddings to parameter groups, and derives the options that each step sends."""

import dataclasses
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from .. import Client, InvalidArgument
from .. import Optimizer as Options
from ._rows import HasRows

_KNOWN_OPTIONS: "weakref.WeakValueDictionary[str, Options]" = weakref.WeakValueDictionary()


def as_groups(params: Iterable[Any]) -> list[dict[str, Any]]:
    """Normalizes any `params` that `torch.optim` accepts to groups with lists of tensors."""
    given, groups = list(params), []
    for group in given if given and isinstance(given[0], dict) else [{"params": given}]:
        items = [group["params"]] if isinstance(group["params"], Tensor) else group["params"]
        groups.append(
            {**group, "params": [item[1] if isinstance(item, tuple) else item for item in items]}
        )
    return groups


def tie(embeddings: Iterable[HasRows], client: Client) -> dict[Tensor, HasRows]:
    """Ties trainable modules of the same table to the first such module's parameter.

    Returns a map from each module's original parameter to the module that now owns its rows.
    """
    first: dict[str, HasRows] = {}
    owners: dict[Tensor, HasRows] = {}
    for module in embeddings:
        owners[module.rows] = owner = (
            module if module.optimizer is None else first.setdefault(module.table, module)
        )
        if module.optimizer is not None and module.client is not client:
            raise InvalidArgument(
                f"the embedding {module.table!r} has another client than the optimizer; to train a copy of a model, make the model anew and load the copy's state_dict()"
            )
        if module.optimizer != owner.optimizer:
            raise InvalidArgument(
                f"the modules of the table {module.table!r} must have the same optimizer"
            )
        module.rows, module._gradient = owner.rows, owner._gradient
    return owners


def with_embeddings(
    given: Iterable[dict[str, Any]], trained: Iterable[HasRows], owners: Mapping[Tensor, HasRows]
) -> list[dict[str, Any]]:
    """Moves each embedding into its own parameter group.

    The group has the options of the embedding's optimizer, overridden by any `given` group that
    lists the embedding.
    """
    groups = []
    own = {module: {**_options_of(module), "params": [module.rows]} for module in trained}
    for group in given:
        listed = [
            module for module in own if any(owners.get(one) is module for one in group["params"])
        ]
        for module in listed:
            own[module].update(group, params=[module.rows])
        if dense := [tensor for tensor in group["params"] if tensor not in owners]:
            groups.append({**group, "params": dense})
        else:
            groups += [own.pop(module) for module in listed]
    return groups + list(own.values())


def with_options(options: Options, group: Mapping[str, Any]) -> Options:
    """Returns `options` with the values from `group`.

    Equal results are interned, so that a step calls `rates_of` once for all of them.
    """
    if missing := options.options().keys() - group.keys():
        raise InvalidArgument(
            f"a parameter group has no {min(missing)}, so it is not of {type(options).__name__}"
        )
    changed = dataclasses.replace(options, **{name: group[name] for name in options.options()})
    return _KNOWN_OPTIONS.setdefault(repr(changed), changed)


def _options_of(module: HasRows) -> dict[str, Any]:
    return {} if module.optimizer is None else module.optimizer.options()


def rates_of(created: Options, group: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the group's learning rate, momentum and weight decay, which each step sends.

    Raises if any other option differs from `created`, the options that the table was created with.
    """
    rates = {}
    for name, first in created.options().items():
        now = group[name]
        if name == "betas":
            rates["momentum"], name, first, now = float(now[0]), "betas[1]", first[1], now[1]
        if name in ("lr", "weight_decay") or (name == "momentum" and (first or not now)):
            rates[name] = float(now)
        elif now != first:
            raise InvalidArgument(
                f"no step can take {name} from {first} to {now}; change the table with client.alter, and make a new optimizer"
            )
    return rates
