"""Prints the wheel's public names, with the names and defaults of their arguments."""

import inspect
from collections.abc import Callable, Iterator
from importlib import import_module


def arguments(function: Callable[..., object]) -> str:
    """Without annotations, whose text changes with the versions of Python and NumPy."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def is_ours(item: object) -> bool:
    return getattr(item, "__module__", "").startswith("paramserve")


def members(name: str, kind: type) -> Iterator[str]:
    ours = [base for base in kind.__mro__ if is_ours(base)]
    keys = {key for base in ours for key in [*vars(base), *inspect.get_annotations(base)]}
    for key in sorted(keys):
        is_hidden = key.startswith("_") and key not in ("__init__", "__new__")
        member = getattr(kind, key, None)
        if inspect.isfunction(member):
            if not is_hidden and "@private" not in (member.__doc__ or ""):
                yield f"{name}.{key}{arguments(member)}"
        elif not is_hidden:
            yield f"{name}.{key}"


def main() -> None:
    for module in map(
        import_module, ["paramserve", "paramserve.kge", "paramserve.ray", "paramserve.torch"]
    ):
        for key in module.__all__:
            name, item = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(item):
                bases = [base.__name__ for base in item.__bases__ if base.__name__[0] != "_"]
                print(f"class {name}({', '.join(bases)})", *members(name, item), sep="\n")
            else:
                print(name + (arguments(item) if inspect.isfunction(item) else ""))


if __name__ == "__main__":
    main()
