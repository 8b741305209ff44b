"""The module that pools all of a recommender's features in one pass."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from torch import Tensor, nn

from ... import Client, InvalidArgument, Optimizer
from ..._rows import Init
from .inputs import Bags
from .lookup import LooksUp
from .modules import LIKE_TORCH, EmbeddingBag, Mode, check_mode
from .pulling import Plan, Prefetches

Value = TypeVar("Value")


class EmbeddingBagCollection(LooksUp):
    """Pools a bag of rows for each of several features, like TorchRec's class of this name.

    A forward pass pulls the distinct rows of all tables in one request. It takes a dictionary with
    each feature's bags, and returns `[batch, sum of the features' widths]` in the declared order.
    A feature's bags are one of:

    - ids of the shape `[batch]` or `[batch, bag]`;
    - `(ids, offsets)` or `(ids, offsets, per_sample_weights)`, as for `nn.EmbeddingBag`;
    - a `Jagged`.

    `embedding_bags[table]` is each table's `EmbeddingBag`, for `load_rows` or `to_module`.

    Args:
        tables: The name and the width of each row table to create or attach to.
        optimizer: The optimizer of the rows, or one for each table. None freezes a table.
        mode: "sum", "mean" or "max", or one of them for each feature.
        features: Each feature's name and its table, for features that share a table. Default: one
            feature for each table, with the table's name.
        init: The initializer of new rows, or one for each table.
        padding_idx: An id that is left out of every bag, or one for each of some tables.
        options: `paramserve.TableOptions`, each for all tables, or a dictionary for some of them.
    """

    def __init__(
        self,
        client: Client,
        tables: Mapping[str, int],
        optimizer: Optimizer | Mapping[str, Optimizer | None] | None = None,
        *,
        mode: Mode | Mapping[str, Mode] = "sum",
        features: Mapping[str, str] | None = None,
        init: Init | Mapping[str, Init] = LIKE_TORCH,
        padding_idx: int | Mapping[str, int | None] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        features = {table: table for table in tables} if features is None else features
        if not tables or set(features.values()) != tables.keys():
            raise InvalidArgument(
                f"each table needs a feature, and each feature a table; the tables are {list(tables)}, and the features read {list(dict.fromkeys(features.values()))}"
            )
        modes: dict[str, Mode] = _for_each("mode", mode, features)
        optimizers: dict[str, Optimizer | None] = _for_each("optimizer", optimizer, tables)
        inits: dict[str, Init] = _for_each("init", init, tables)
        paddings: dict[str, int | None] = _for_some("padding_idx", padding_idx, tables)
        by_option: dict[str, dict[str, Any]] = {
            name: _for_some(name, given, tables) for name, given in options.items()
        }
        for one in modes.values():
            check_mode(one)

        self.embedding_bags, self._prefetches = Tables(), Prefetches()
        first_modes = {features[name]: modes[name] for name in reversed(list(features))}
        for table, width in tables.items():
            module = self.embedding_bags[table] = EmbeddingBag(
                client,
                table,
                width,
                optimizers[table],
                mode=first_modes[table],
                init=inits[table],
                padding_idx=paddings[table],
                **{name: values[table] for name, values in by_option.items()},
            )
            module._collections_prefetches = self._prefetches
        self._features = Plan(
            [
                self.embedding_bags[table]._feature(name, modes[name])
                for name, table in features.items()
            ],
            [self.embedding_bags[table] for table in dict.fromkeys(features.values())],
        )

    @property
    def widths(self) -> dict[str, int]:
        """Each feature's number of columns, in the output's order."""
        return {feature.name: feature.width for feature in self._features.features}

    def forward(self, features: Mapping[str, Bags]) -> Tensor:
        pooled: Tensor = self._pool(self._bags_to_fetch(features))
        return pooled

    def _plan(self) -> Plan:
        return self._features

    def _bags_to_fetch(self, batch: Mapping[str, Bags]) -> Sequence[Bags]:
        return list(_named("the batch", batch, self._features.names).values())


class Tables(nn.Module):
    """The module of each table, by the table's name. Unlike `nn.ModuleDict`, it takes any name."""

    def __getitem__(self, table: str) -> EmbeddingBag:
        module = self._modules[self._attribute(table)]
        assert isinstance(module, EmbeddingBag)
        return module

    def __setitem__(self, table: str, module: EmbeddingBag) -> None:
        self.add_module(self._attribute(table), module)

    def __iter__(self) -> Iterator[str]:
        return (str(module.table) for module in self.children())

    def __len__(self) -> int:
        return len(self._modules)

    def _attribute(self, table: str) -> str:
        """A submodule's name can have no dot, and cannot be that of one of `nn.Module`'s own."""
        name = table.replace("%", "%25").replace(".", "%2E")
        return f"{name}%" if name in vars(self) or hasattr(type(self), name) else name


def _for_each(
    what: str, given: Value | Mapping[str, Value], names: Collection[str]
) -> dict[str, Value]:
    return _named(what, given, names) if isinstance(given, Mapping) else dict.fromkeys(names, given)


def _for_some(
    what: str, given: Value | Mapping[str, Value], names: Collection[str]
) -> dict[str, Value | None]:
    """Like `_for_each`, but a name that a dictionary lacks gets None."""
    if isinstance(given, Mapping):
        return _named(what, {**dict.fromkeys(names), **given}, names)
    return dict.fromkeys(names, given)


def _named(what: str, given: Mapping[str, Value], names: Collection[str]) -> dict[str, Value]:
    """Returns the values of exactly `names`, in their order."""
    if not isinstance(given, Mapping):
        problem = f"got a {type(given).__name__}"
    elif missing := [name for name in names if name not in given]:
        problem = f"it lacks {missing}"
    elif len(given) > len(names):
        problem = f"it also has {[name for name in given if name not in names]}"
    else:
        return {name: given[name] for name in names}
    raise InvalidArgument(f"{what} must be a dictionary with the keys {list(names)}; {problem}")
