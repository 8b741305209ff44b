"""A two-tower model from a file of interactions to Recall@20, with its rows on a server.

python recommender.py train.txt --test test.txt --out model
torchrun --standalone --nproc-per-node 4 recommender.py train.txt --test test.txt --out model

One tower is an item's row, and the other is the mean of the rows of a user's items.
Each line of a file is a user and then that user's items, separated by spaces or tabs. Ids are any
text. Without --test, a tenth of the interactions is held out. The same command resumes a run.
"""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.functional import cross_entropy, normalize

import paramserve
import paramserve.torch
from paramserve.torch import EmbeddingBagCollection

RANK, WORLD = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
TOP = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train", type=Path)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--out", type=Path, default=Path("model"), help="the server's folder")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--history", type=int, default=16, help="items that stand for their user")
    parser.add_argument("--batch", type=int, default=2048)
    parser.add_argument("--negatives", type=int, default=256, help="for each interaction")
    parser.add_argument("--lr", type=float, default=0.03)
    parser.add_argument("--temperature", type=float, default=0.08)
    arguments = parser.parse_args()
    if not 0 < arguments.negatives <= arguments.batch:
        parser.error("--negatives must be from 1 to --batch")
    if min(arguments.history, arguments.temperature) <= 0:
        parser.error("--history and --temperature must be above 0")
    return arguments


def read(path: Path) -> Tensor:
    """Returns a row of (user, item) keys for each distinct interaction."""
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"cannot read {path} as UTF-8 text: {error}") from None
    # Unlike text, bytes split only at ASCII's spaces, so an id may hold any other character.
    lines = [line.split() for line in text.encode().splitlines()]
    pairs = dict.fromkeys((line[0], item) for line in lines for item in line[1:])
    if len(pairs) < 2:
        raise SystemExit(f"{path} needs two pairs of a user and an item, between spaces or tabs")
    return torch.from_numpy(paramserve.hash_ids(list(pairs)))


def by_user(pairs: Tensor) -> Tensor:
    return pairs[pairs[:, 0].argsort(stable=True)]


def batches(train: Tensor, epoch: int, size: int, history: int) -> Iterator[dict[str, Tensor]]:
    """Yields this rank's share of an epoch. `train` must be sorted by user.

    Each interaction gets a random item, and a few of the other items of its user.
    """
    random, items = torch.Generator().manual_seed(epoch), train[:, 1].unique()
    _, user_of, counts = train[:, 0].unique_consecutive(return_inverse=True, return_counts=True)
    starts = counts.cumsum(0) - counts
    # The last batch is filled up from the start of the epoch.
    total = -(-len(train) // size) * size
    order = torch.randperm(len(train), generator=random)[torch.arange(total) % len(train)]
    random.manual_seed(epoch * WORLD + RANK)
    for rows in order.split(size)[RANK::WORLD]:
        start, count = starts[user_of[rows], None], counts[user_of[rows], None]
        steps = 1 + (torch.rand(size, history, generator=random) * (count - 1)).long()
        yield {
            "history": train[start + (rows[:, None] - start + steps) % count, 1],
            "item": train[rows, 1],
            "negative": items[torch.randint(len(items), (size,), generator=random)],
        }


def loss_of(pooled: Tensor, negatives: int, temperature: float) -> Tensor:
    """A softmax over cosine scores. Each group of interactions shares its random items."""
    groups = normalize(pooled.view(-1, negatives, 3, pooled.shape[1] // 3), dim=-1)
    users, liked, others = groups.unbind(2)
    users = users / temperature
    scores = torch.cat([(users * liked).sum(-1, keepdim=True), users @ others.mT], -1).flatten(0, 1)
    return cross_entropy(scores, torch.zeros(len(scores), dtype=torch.long))


@torch.no_grad()
def recall(model: EmbeddingBagCollection, train: Tensor, test: Tensor) -> float:
    """The mean share of a user's test items among the best items that the user has not seen."""
    (users, user_of), (items, item_of) = (
        column.unique(return_inverse=True) for column in torch.cat([train, test]).T
    )
    numbered = torch.stack([user_of, item_of], 1).split([len(train), len(test)])
    rows = model.embedding_bags["items"](items[:, None])
    # The sum of a user's items ranks the others as their mean does.
    queries = torch.zeros(len(users), rows.shape[1])
    queries.index_add_(0, numbered[0][:, 0], rows[numbered[0][:, 1]])
    candidates, shares = normalize(rows).T, []
    for first in range(0, len(users), 1024):
        scores = queries[first : first + 1024] @ candidates
        seen, wanted = (
            pairs[pairs[:, 0] // 1024 == first // 1024] - torch.tensor([first, 0])
            for pairs in numbered
        )
        scores[seen[:, 0], seen[:, 1]] = -torch.inf
        best = scores.topk(min(TOP, len(items))).indices
        hits = (best[wanted[:, 0]] == wanted[:, 1:]).any(1)
        counts = wanted[:, 0].bincount()
        shares.append((wanted[:, 0].bincount(hits.float()) / counts)[counts > 0])
    return float(torch.cat(shares).mean())


def meet() -> None:
    if WORLD > 1:
        distributed.barrier()


def main() -> None:
    arguments = parse_arguments()
    train = read(arguments.train)
    if arguments.test is None:
        shuffled = train[torch.randperm(len(train), generator=torch.Generator().manual_seed(0))]
        test, train = shuffled.tensor_split([-(-len(train) // 10)])
    else:
        test = read(arguments.test)
    train, size = by_user(train), arguments.batch // arguments.negatives * arguments.negatives
    if WORLD > 1:
        distributed.init_process_group("gloo")

    # A crash costs at most an epoch, which is cheaper here than a write to disk in every step.
    with paramserve.torch.connect(consistency="async", dir=arguments.out, journal=False) as client:
        model = EmbeddingBagCollection(
            client,
            {"items": arguments.dim},
            paramserve.Adagrad(lr=arguments.lr),
            mode="mean",
            features={"history": "items", "item": "items", "negative": "items"},
            init=paramserve.Normal(0.01),
            dtype=arguments.dtype,
        )
        optimizer = paramserve.torch.Optimizer(model, client)
        client.create_buffer("epochs_done", np.zeros(1, np.int64))
        done, start = int(client.pull("epochs_done")[0][0]), time.perf_counter()
        meet()
        for epoch in range(done + 1, arguments.epochs + 1):
            for batch in batches(train, epoch, size, arguments.history):
                optimizer.zero_grad()
                loss_of(model(batch), arguments.negatives, arguments.temperature).backward()
                optimizer.step()
            meet()
            if RANK == 0:
                client.assign("epochs_done", [epoch])
                client.checkpoint()
                print(f"epoch {epoch}, {time.perf_counter() - start:.1f} s", flush=True)
            meet()
        if RANK == 0:
            print(f"Recall@{TOP} {recall(model, train, test):.4f}")
    if WORLD > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
