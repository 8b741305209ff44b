"""The optimizers that a server runs. Those in `torch.optim` have its names and defaults."""

# Written by scripts/api from the descriptions in the Rust source.

from dataclasses import dataclass

from ._base.optimizer import Optimizer


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Adagrad (Duchi, Hazan and Singer 2011)."""

    _NATIVE = "adagrad"

    lr: float = 0.01
    """The learning rate, which is about the size of a weight's first update."""

    lr_decay: float = 0.0
    """How fast the learning rate decays with the table's step count."""

    weight_decay: float = 0.0
    """The coefficient of the L2 penalty."""

    initial_accumulator_value: float = 0.0
    """The initial value of the accumulator `sum`. A value above the square of a typical gradient
    slows learning."""

    eps: float = 1e-10
    """Added to the denominator to avoid division by zero."""


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam (Kingma and Ba 2015)."""

    _NATIVE = "adam"

    lr: float = 0.001
    """The learning rate, which is roughly the size of each weight's update."""

    betas: tuple[float, float] = (0.9, 0.999)
    """First: The decay rate of the moving average of the gradient. Second: The decay rate of the
    moving average of the squared gradient."""

    eps: float = 1e-08
    """Added to the denominator to avoid division by zero."""

    weight_decay: float = 0.0
    """The weight decay coefficient."""

    amsgrad: bool = False
    """Whether to use the running maximum of the second moment `v` (Reddi, Kale and Kumar 2018)."""


@dataclass(frozen=True)
class AdamW(Adam):
    """`Adam` with decoupled weight decay (Loshchilov and Hutter 2019). In place of an L2 penalty,
    each step begins with `w *= 1 - learning_rate * weight_decay`."""

    _NATIVE = "adamw"

    lr: float = 0.001
    """The learning rate, which is roughly the size of each weight's update."""

    betas: tuple[float, float] = (0.9, 0.999)
    """First: The decay rate of the moving average of the gradient. Second: The decay rate of the
    moving average of the squared gradient."""

    eps: float = 1e-08
    """Added to the denominator to avoid division by zero."""

    weight_decay: float = 0.01
    """The weight decay coefficient."""

    amsgrad: bool = False
    """Whether to use the running maximum of the second moment `v` (Reddi, Kale and Kumar 2018)."""


@dataclass(frozen=True)
class FTRL(Optimizer):
    """FTRL-Proximal (McMahan et al. 2013), which sets rarely useful weights to exactly 0."""

    _NATIVE = "ftrl"

    lr: float = 0.1
    """The learning rate, α in the paper."""

    beta: float = 1.0
    """Added to the denominator to keep a weight's first updates small; β in the paper."""

    l1: float = 0.0
    """The coefficient of the L1 penalty, relative to the sum of all losses."""

    l2: float = 0.0
    """The coefficient of the L2 penalty, relative to the sum of all losses."""


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """RMSprop (Tieleman and Hinton 2012; centred as in Graves 2013)."""

    _NATIVE = "rmsprop"

    lr: float = 0.01
    """The learning rate, which is roughly the size of each weight's update."""

    alpha: float = 0.99
    """The decay rate of the moving averages."""

    eps: float = 1e-08
    """Added to the denominator to avoid division by zero."""

    weight_decay: float = 0.0
    """The coefficient of the L2 penalty."""

    momentum: float = 0.0
    """The momentum factor."""

    centered: bool = False
    """Whether to divide by the gradient's standard deviation, rather than its root mean square."""


@dataclass(frozen=True)
class RowwiseAdagrad(Optimizer):
    """Adagrad with one accumulator for each row, which nearly halves an embedding table's
    memory."""

    _NATIVE = "rowwise_adagrad"

    lr: float = 0.01
    """The learning rate, which is about the root mean square of a row's first update."""

    initial_accumulator_value: float = 0.0
    """The initial value of the accumulator `sum`."""

    eps: float = 1e-10
    """Added to the denominator to avoid division by zero."""


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, with the momentum of Sutskever et al. 2013 in PyTorch's form. A
    step can override the momentum only if the optimizer was created with nonzero momentum."""

    _NATIVE = "sgd"

    lr: float = 0.001
    """The learning rate."""

    momentum: float = 0.0
    """The momentum factor. With 0 there is no optimizer state, and each update follows the
    gradient."""

    dampening: float = 0.0
    """The fraction of each gradient that is left out of the momentum buffer. Requires momentum."""

    weight_decay: float = 0.0
    """The coefficient of the L2 penalty."""

    nesterov: bool = False
    """Whether to use Nesterov momentum. Requires momentum, and no dampening."""
