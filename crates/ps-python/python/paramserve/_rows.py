"""Initializers for row tables. A row's initial values depend on the seed, table name and key."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias, get_args

from ._base.arrays import check_keywords, to_json
from ._base.errors import InvalidArgument
from ._settings import TableOptions


@dataclass(frozen=True)
class Normal:
    """Initializes rows from a normal distribution with mean 0 and standard deviation `std`."""

    std: float = 1.0
    seed: int = 0


@dataclass(frozen=True)
class Uniform:
    """Initializes rows from a uniform distribution between `-bound` and `bound`."""

    bound: float = 1.0
    seed: int = 0


Init: TypeAlias = Normal | Uniform | None


def init_of(table: Mapping[str, Any]) -> Init:
    """Returns a table's initializer, given the table's statistics."""
    match table["init"]:
        case {"normal": {"deviation": std, "seed": seed}}:
            return Normal(std, seed)
        case {"uniform": {"bound": bound, "seed": seed}}:
            return Uniform(bound, seed)
    return None


def init_json(init: Init) -> str:
    """Serializes an initializer for the native module. None means zeros."""
    match init:
        case None:
            return to_json("zeros")
        case Normal(std, seed):
            return to_json({"normal": {"deviation": std, "seed": seed}})
        case Uniform(bound, seed):
            return to_json({"uniform": {"bound": bound, "seed": seed}})
    raise InvalidArgument(
        f"init must be paramserve.Normal, paramserve.Uniform or None, got {init!r}"
    )


def check_table_options(options: Mapping[str, object]) -> None:
    """Refuses unknown options, and values of the wrong kind, by name."""
    check_keywords(options, TableOptions)
    for name, value in options.items():
        kind, _ = get_args(TableOptions.__annotations__[name])
        if value is None:
            continue
        if choices := get_args(kind):
            if not isinstance(value, str) or value not in choices:
                raise InvalidArgument(f"{name} must be one of the strings {choices}, got {value!r}")
        elif not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 0:
            raise InvalidArgument(f"{name} must be a whole number above 0, got {value!r}")
