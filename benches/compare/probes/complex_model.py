"""ComplEx with N3 in PyTorch, with the loss that paramserve trains by default."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

BATCH, RATE, N3 = 1000, 0.1, 0.05


class Graph:
    """Each split with its reciprocals, as rows of a given entity, a relation and an answer."""

    def __init__(self, folder: Path) -> None:
        splits = ("train", "valid", "test")
        files = [(folder / f"{split}.txt").read_text().split() for split in splits]
        names = np.concatenate(files).reshape(-1, 3)
        entities, ends = np.unique(names[:, ::2], return_inverse=True)
        relations, links = np.unique(names[:, 1], return_inverse=True)
        heads, tails = ends.reshape(-1, 2).T
        ways = np.array([[heads, links, tails], [tails, links + len(relations), heads]])
        parts = torch.from_numpy(ways).permute(2, 0, 1).split([len(file) // 3 for file in files])
        self.train, valid, self.test = (part.reshape(-1, 3) for part in parts)
        self.entities, self.links = len(entities), 2 * len(relations)
        self.answers: dict[tuple[int, int], list[int]] = defaultdict(list)
        for given, link, answer in torch.vstack([self.train, valid, self.test]).tolist():
            self.answers[given, link].append(answer)


def rotate(given: Tensor, link: Tensor) -> Tensor:
    (x, y), (u, v) = given.chunk(2, dim=1), link.chunk(2, dim=1)
    return torch.hstack([x * u - y * v, x * v + y * u])


def n3(rows: Tensor) -> Tensor:
    x, y = rows.chunk(2, dim=1)
    squares = x * x + y * y + 1e-20
    return torch.sum(squares.sqrt() * squares)


class ComplEx(nn.Module):
    """With `negatives` of 0, each example is scored against all entities."""

    def __init__(self, graph: Graph, dim: int, negatives: int, *, sparse: bool) -> None:
        super().__init__()
        self.negatives, self.sparse = negatives, sparse
        self.entities = nn.Parameter(0.001 * torch.randn(graph.entities, dim))
        self.links = nn.Parameter(0.001 * torch.randn(graph.links, dim))

    def forward(self, examples: Tensor) -> Tensor:
        given_ids, link_ids, answer_ids = examples.T
        count, size = len(self.entities), len(examples)
        rival_ids = torch.randint(count, (self.negatives,), device=examples.device)
        ids = torch.hstack([given_ids, answer_ids, rival_ids])
        rows = (
            nn.functional.embedding(ids, self.entities, sparse=True)
            if self.sparse
            else self.entities.index_select(0, ids)
        )
        given, answer, rivals = rows.split([size, size, self.negatives])
        link = self.links.index_select(0, link_ids)
        query = rotate(given, link)
        if self.negatives:
            wrong = torch.mm(query, rivals.T).masked_fill_(answer_ids[:, None] == rival_ids, -1e9)
            right = torch.sum(query * answer, 1, keepdim=True) - math.log(count / self.negatives)
            misfit = -torch.hstack([right, wrong]).log_softmax(1)[:, 0].mean()
        else:
            misfit = nn.functional.cross_entropy(query @ self.entities.T, answer_ids)
        return misfit + N3 / size * (n3(given) + n3(link) + n3(answer))

    @torch.no_grad()
    def test_mrr(self, graph: Graph) -> float:
        """Filtered by all splits, with the mean rank among ties."""
        total = 0.0
        for block in graph.test.split(1000):
            query = rotate(self.entities[block[:, 0]], self.links[block[:, 1]])
            for row, (given, link, answer) in zip(
                (query @ self.entities.T).cpu().numpy(), block.tolist(), strict=True
            ):
                own = row[answer]
                row[graph.answers[given, link]] = -math.inf
                total += 2 / float(2 + np.count_nonzero(row > own) + np.count_nonzero(row >= own))
        return total / len(graph.test)
