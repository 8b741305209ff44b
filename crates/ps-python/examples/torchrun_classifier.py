"""A dense network on every rank of `torchrun`, in sync steps through a server on rank 0.

torchrun --standalone --nproc-per-node 2 torchrun_classifier.py
"""

import os

import torch
from torch import Tensor, nn

import paramserve
import paramserve.torch

FEATURES, CLASSES, STEPS = 20, 5, 300


def examples(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Points, each labelled by a fixed linear rule."""
    rule = torch.randn(FEATURES, CLASSES, generator=torch.Generator().manual_seed(0))
    points = torch.randn(count, FEATURES, generator=generator)
    return points, (points @ rule).argmax(1)


def main() -> None:
    rank = int(os.environ.get("RANK", "0"))
    data = torch.Generator().manual_seed(1 + rank)
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, CLASSES))

    with paramserve.torch.connect() as client:
        optimizer = paramserve.torch.Optimizer(model, client, paramserve.AdamW())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=STEPS)
        for _ in range(STEPS):
            points, labels = examples(128, data)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(points), labels).backward()
            optimizer.step()
            schedule.step()

    if rank == 0:
        points, labels = examples(5000, data)
        print(f"accuracy {(model(points).argmax(1) == labels).float().mean():.3f}")


if __name__ == "__main__":
    main()
