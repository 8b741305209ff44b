"""A recommender under Ray: its embeddings on two journalled servers, its batches in Ray tasks.

python ray_recommender.py            # or with RAY_ADDRESS set, on a cluster

Any worker or server may die. Ray runs that task or that server again.
"""

import argparse
import tempfile

import ray
import torch
from torch import Tensor, nn

import paramserve
import paramserve.ray
import paramserve.torch

USERS, ITEMS, RANK, BATCH, STEPS_PER_TASK = 500, 300, 4, 1024, 50


def clicks(count: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Users and items under large scattered ids, and whether each pair clicked."""
    world, chance = torch.Generator().manual_seed(0), torch.Generator().manual_seed(seed)
    tastes, traits = (torch.randn(size, RANK, generator=world) for size in (USERS, ITEMS))
    users, items = (torch.randint(size, (count,), generator=chance) for size in (USERS, ITEMS))
    clicked = torch.bernoulli((tastes[users] * traits[items]).sum(1).sigmoid(), generator=chance)
    return users * 982_451_653, -items * 715_827_883, clicked


class Recommender(nn.Module):
    """The product of a user's and an item's rows, through a dense layer."""

    def __init__(self, client: paramserve.Client) -> None:
        super().__init__()
        adagrad, init = paramserve.Adagrad(lr=0.1), paramserve.Normal(0.1)
        self.users = paramserve.torch.Embedding(client, "users", 8, adagrad, init=init)
        self.items = paramserve.torch.Embedding(client, "items", 8, adagrad, init=init)
        self.head = nn.Linear(8, 1)
        nn.init.ones_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, users: Tensor, items: Tensor, clicked: Tensor) -> Tensor:
        paramserve.torch.fetch({self.users: users, self.items: items})
        logits = self.head(self.users(users) * self.items(items))[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, clicked)


@ray.remote(num_cpus=1, max_retries=3)
def train(servers: paramserve.ray.Servers, task: int) -> None:
    """Trains on one share of the batches."""
    with servers.connect() as client:
        model = Recommender(client)
        optimizer = paramserve.torch.Optimizer(model, client, paramserve.Adagrad(lr=0.01))
        for step in range(STEPS_PER_TASK):
            optimizer.zero_grad()
            model(*clicks(BATCH, seed=2 + task * STEPS_PER_TASK + step)).backward()
            optimizer.step()


def held_out_loss(servers: paramserve.ray.Servers) -> float:
    """A reader holds up nobody, and creates no rows."""
    with servers.connect(role="read") as reader, torch.no_grad():
        model = Recommender(reader)
        paramserve.torch.load(model, reader)
        return float(model(*clicks(100_000, seed=1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=20)
    parser.add_argument("--dir", help="where the servers keep their state (default: a new folder)")
    arguments = parser.parse_args()

    ray.init(ignore_reinit_error=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        paramserve.ray.start(2, dir=arguments.dir or scratch) as servers,
    ):
        ray.get([train.remote(servers, task) for task in range(arguments.tasks)])
        print(f"held-out loss {held_out_loss(servers):.4f}")


if __name__ == "__main__":
    main()
