"""Derives table names for a module's tensors, ignoring wrappers, pruning and parametrization."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from torch import nn
from torch.nn.utils.parametrize import ParametrizationList

from .. import InvalidArgument

# The attributes that hold the wrapped module in `torch.compile`, activation checkpointing and FSDP.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)
_ANY_WRAPPER = re.compile(rf"(?<![^.])({'|'.join(_WRAPPED)}|module)\.")
_REPARAMETRIZED = re.compile(r"(?<![^.])parametrizations\.([^.]+)\.original$|_orig$")


def named_modules(model: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    """Yields each module once, with the name prefix of its tensors."""
    seen: set[nn.Module] = set()

    def walk(start: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
        if module not in seen:
            seen.add(module)
            yield start, module
            for name, child in module.named_children():
                is_wrapped = name in _WRAPPED or isinstance(module, _PARALLEL)
                yield from walk(start if is_wrapped else f"{start}{name}.", child)

    return walk(f"{prefix}." if prefix else "", model)


def parameter_name(start: str, owner: nn.Module, attribute: str) -> str:
    """Returns a parameter's table name. A pruned or parametrized weight keeps its original name."""
    plain = attribute.removesuffix("_orig")
    is_hooked = plain != attribute and plain in vars(owner)
    if is_hooked or (isinstance(owner, ParametrizationList) and attribute == "original"):
        return _without_reparametrization(start + attribute)
    return start + attribute


def stored_names(names: Collection[str], tables: Iterable[str]) -> dict[str, str]:
    """Maps each name without a table to the table whose name differs only by wrappers, if any."""
    tables, candidates = set(tables), defaultdict(list)
    for table in sorted(tables.difference(names)):
        candidates[_bare(table)].append(table)
    found = {}
    for name in (name for name in names if name not in tables):
        # "module" may be a real submodule rather than a wrapper, so the table must have it too.
        wrapped = [
            table
            for table in candidates[_bare(name)]
            if table.count("module.") >= name.count("module.")
        ]
        if len(wrapped) > 1:
            raise InvalidArgument(
                f"the tables {wrapped} are all {name!r} under some wrapper; keep one with client.rename(table, {name!r})"
            )
        if wrapped:
            found[name] = wrapped[0]
    return found


def _bare(name: str) -> str:
    return _without_reparametrization(_ANY_WRAPPER.sub("", name))


def _without_reparametrization(name: str) -> str:
    return _REPARAMETRIZED.sub(lambda match: match[1] or "", name)
