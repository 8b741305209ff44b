"""Writes what `torch.optim` does in 100 steps, for the tests of the optimizers to follow.

Usage, with PyTorch installed:
    python scripts/torch_optimizers.py > crates/ps-core/tests/protocol/expected/torch_optimizers.txt

Each line is a case's name, a step, and the weights after that step. `optimizers.rs`, beside the
output, has the same cases and computes the same inputs.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch.optim import SGD, Adagrad, Adam, AdamW, Optimizer, RMSprop

WEIGHTS = 9
RECORDED_STEPS = (1, 2, 100)

CASES: dict[str, Callable[[list[torch.Tensor]], Optimizer]] = {
    "sgd": SGD,
    "sgd-decay": partial(SGD, lr=0.05, weight_decay=0.1),
    "sgd-momentum": partial(SGD, lr=0.05, momentum=0.9),
    "sgd-dampening": partial(SGD, lr=0.05, momentum=0.9, dampening=0.3, weight_decay=0.1),
    "sgd-nesterov": partial(SGD, lr=0.05, momentum=0.8, nesterov=True, weight_decay=0.1),
    "adagrad": Adagrad,
    "adagrad-options": partial(
        Adagrad, lr=0.2, lr_decay=0.05, weight_decay=0.1, initial_accumulator_value=0.5, eps=0.01
    ),
    "adam": Adam,
    "adam-options": partial(Adam, lr=0.02, betas=(0.7, 0.9), eps=0.01, weight_decay=0.1),
    "adam-amsgrad": partial(Adam, lr=0.02, betas=(0.9, 0.8), amsgrad=True),
    "adamw": AdamW,
    "adamw-options": partial(
        AdamW, lr=0.02, betas=(0.7, 0.8), eps=0.01, weight_decay=0.3, amsgrad=True
    ),
    "rmsprop": RMSprop,
    "rmsprop-options": partial(RMSprop, lr=0.02, alpha=0.9, eps=0.01, weight_decay=0.1),
    "rmsprop-momentum": partial(RMSprop, momentum=0.6),
    "rmsprop-centered": partial(RMSprop, alpha=0.9, centered=True),
    "rmsprop-centered-momentum": partial(RMSprop, momentum=0.6, centered=True),
}


def noise(step: int) -> torch.Tensor:
    """Values between -1 and 1 that f32 holds exactly."""
    return torch.tensor(
        [(step * step * 31 + i * 47 + step * i * 11) % 129 / 64 - 1 for i in range(WEIGHTS)]
    )


def reschedule(optimizer: Optimizer, step: int) -> None:
    """Changes every rate at every step, and takes each through 0."""
    group = optimizer.param_groups[0]
    group["lr"], group["weight_decay"], momentum = step % 5 / 256, step % 3 / 8, step % 4 / 4
    if "betas" in group:
        group["betas"] = (momentum, group["betas"][1])
    elif optimizer.defaults.get("momentum"):
        group["momentum"] = momentum


def record(name: str, variant: str) -> None:
    weights = noise(0).requires_grad_()
    optimizer = CASES[name]([weights])
    for step in range(1, max(RECORDED_STEPS) + 1):
        weights.grad = noise(step)
        if variant == "scheduled":
            reschedule(optimizer, step)
        if variant == "clipped":
            torch.nn.utils.clip_grad_norm_([weights], 1.75)
        optimizer.step()
        if step in RECORDED_STEPS:
            print(f"{name}/{variant}", step, *(f"{weight:.7f}" for weight in weights.tolist()))


if __name__ == "__main__":
    print(f"# Made by scripts/torch_optimizers.py with PyTorch {torch.__version__.split('+')[0]}.")
    for case in CASES:
        for kind in ("plain", "scheduled", "clipped"):
            record(case, kind)
