"""The optimizers that a server runs. Those that `torch.optim` has take its names and defaults."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from . import _native
from ._base.arrays import to_json
from ._base.errors import InvalidArgument

_NATIVE_NAMES = {
    "lr": "learning_rate",
    "lr_decay": "learning_rate_decay",
    "eps": "epsilon",
    "initial_accumulator_value": "initial_accumulator",
}


@dataclass(frozen=True)
class Optimizer:
    """The options of a table's optimizer. Use one of the subclasses."""

    _NATIVE: ClassVar[str] = ""
    lr: float

    def __post_init__(self) -> None:
        _native.check_optimizer(to_json(native_optimizer(self)))

    def options(self) -> dict[str, Any]:
        """Its options by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def native_optimizer(optimizer: Optimizer) -> dict[str, Any]:
    """Its options as the native module has them."""
    if not isinstance(optimizer, Optimizer) or not optimizer._NATIVE:
        raise InvalidArgument(f"expected an optimizer such as paramserve.Adam(), got {optimizer!r}")
    options = {_NATIVE_NAMES.get(name, name): value for name, value in optimizer.options().items()}
    if "betas" in options:
        options["beta1"], options["beta2"] = options.pop("betas")
    return {optimizer._NATIVE: options}


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent. Steps can change its momentum only if it starts with some."""

    _NATIVE = "sgd"
    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam (Kingma and Ba 2015)."""

    _NATIVE = "adam"
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    _NATIVE = "adamw"
    weight_decay: float = 1e-2


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Adagrad (Duchi, Hazan and Singer 2011)."""

    _NATIVE = "adagrad"
    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10


@dataclass(frozen=True)
class RowwiseAdagrad(Optimizer):
    """Adagrad with one accumulator for each row, which nearly halves an embedding's memory."""

    _NATIVE = "rowwise_adagrad"
    lr: float = 1e-2
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """RMSprop (Tieleman and Hinton 2012)."""

    _NATIVE = "rmsprop"
    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False


@dataclass(frozen=True)
class FTRL(Optimizer):
    """FTRL-Proximal (McMahan et al. 2013), which sets rarely useful weights to exactly 0."""

    _NATIVE = "ftrl"
    lr: float = 0.1
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
