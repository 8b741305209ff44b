"""The base class of optimizer options. `_optimizers` has a subclass for each algorithm."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from .. import _native
from .arrays import to_json
from .errors import InvalidArgument
from .names import NATIVE_NAMES


@dataclass(frozen=True)
class Optimizer:
    """The options of a table's optimizer. Use one of the subclasses."""

    _NATIVE: ClassVar[str] = ""
    lr: float

    def __post_init__(self) -> None:
        _native.check_optimizer(to_json(native_optimizer(self)))

    def options(self) -> dict[str, Any]:
        """Returns the optimizer's options by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def native_optimizer(optimizer: Optimizer) -> dict[str, Any]:
    """Converts an optimizer's options to the form that the native module takes."""
    if not isinstance(optimizer, Optimizer) or not optimizer._NATIVE:
        raise InvalidArgument(f"expected an optimizer such as paramserve.Adam(), got {optimizer!r}")
    options = {NATIVE_NAMES.get(name, name): value for name, value in optimizer.options().items()}
    if "betas" in options:
        options["beta1"], options["beta2"] = options.pop("betas")
    return {optimizer._NATIVE: options}
