"""ComplEx with N3 as a single-process PyTorch loop, until its test MRR reaches the goal."""

import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from . import emit

DIM, NEGATIVES, BATCH, RATE, N3 = 200, 1000, 1000, 0.1, 0.05
GOAL, MOST_EPOCHS = 0.33, 14


def load(folder: Path) -> tuple[list[Tensor], int, int]:
    """Each split with its reciprocals, and the numbers of entities and of relations' rows."""
    files = [(folder / f"{split}.txt").read_text().split() for split in ("train", "valid", "test")]
    names = np.concatenate(files).reshape(-1, 3)
    entities, ends = np.unique(names[:, ::2], return_inverse=True)
    relations, links = np.unique(names[:, 1], return_inverse=True)
    heads, tails = ends.reshape(-1, 2).T
    ways = np.array([[heads, links, tails], [tails, links + len(relations), heads]])
    splits = torch.from_numpy(ways).permute(2, 0, 1).split([len(file) // 3 for file in files])
    return [split.reshape(-1, 3) for split in splits], len(entities), 2 * len(relations)


def rotate(given: Tensor, link: Tensor) -> Tensor:
    x, y = given.split(DIM // 2, dim=1)
    u, v = link.split(DIM // 2, dim=1)
    return torch.hstack([x * u - y * v, x * v + y * u])


def n3(rows: Tensor) -> Tensor:
    x, y = rows.split(DIM // 2, dim=1)
    squares = x * x + y * y + 1e-20
    return torch.sum(squares.sqrt() * squares)


class ComplEx(nn.Module):
    def __init__(self, entities: int, links: int) -> None:
        super().__init__()
        self.entities, self.links = (
            nn.Embedding(entities, DIM, sparse=True),
            nn.Embedding(links, DIM),
        )
        for table in self.parameters():
            nn.init.normal_(table, std=0.001)

    def forward(self, examples: Tensor) -> Tensor:
        given_ids, link_ids, answer_ids = examples.T
        count, size = self.entities.num_embeddings, len(examples)
        rival_ids = torch.randint(count, (NEGATIVES,))
        rows = self.entities(torch.hstack([given_ids, answer_ids, rival_ids]))
        (given, answer, rivals), link = rows.split([size, size, NEGATIVES]), self.links(link_ids)
        query = rotate(given, link)
        wrong = torch.mm(query, rivals.T).masked_fill_(answer_ids[:, None] == rival_ids, -1e9)
        right = torch.sum(query * answer, 1, keepdim=True) - math.log(count / NEGATIVES)
        misfit = -torch.hstack([right, wrong]).log_softmax(1)[:, 0].mean()
        return misfit + N3 / size * (n3(given) + n3(link) + n3(answer))

    @torch.no_grad()
    def filtered_mrr(self, examples: Tensor, known: dict[tuple[int, int], list[int]]) -> float:
        total = 0.0
        for block in examples.split(1000):
            query = rotate(self.entities(block[:, 0]), self.links(block[:, 1]))
            for scores, (given, link, answer) in zip(
                query @ self.entities.weight.T, block.tolist(), strict=True
            ):
                row = scores.numpy()
                own = row[answer]
                row[known[given, link]] = -math.inf
                total += 2 / float(2 + np.count_nonzero(row > own) + np.count_nonzero(row >= own))
        return total / len(examples)


torch.set_num_threads(2)
torch.set_flush_denormal(True)
torch.manual_seed(0)
(train, valid, test), entity_count, link_count = load(Path(sys.argv[1]))
answers: dict[tuple[int, int], list[int]] = {}
for head, relation, tail in torch.vstack([train, valid, test]).tolist():
    answers.setdefault((head, relation), []).append(tail)

model, seconds = ComplEx(entity_count, link_count), 0.0
optimizer = torch.optim.Adagrad(model.parameters(), lr=RATE)
for epoch in range(1, MOST_EPOCHS + 1):
    start = time.perf_counter()
    for batch in train[torch.randperm(len(train))].split(BATCH):
        model(batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    seconds += time.perf_counter() - start
    if epoch == 2:
        emit("torch epoch", seconds / epoch)
        emit("torch epoch/mrr", model.filtered_mrr(test, answers))
    if epoch > 5 and (mrr := model.filtered_mrr(test, answers)) >= GOAL:
        emit("torch goal", seconds)
        emit("torch goal/mrr", mrr)
        break
else:
    sys.exit(f"PyTorch did not reach an MRR of {GOAL} in {MOST_EPOCHS} epochs")
