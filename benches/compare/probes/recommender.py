"""A training step of 26 embedding tables with Adagrad, held in the way that the argument names.

The tables have the sizes of Criteo's Kaggle set, up to 2 million rows, and ids follow a Zipf law. A
fixed gradient stands in for the dense layers.
"""

import contextlib
import itertools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from . import BAG_SIZES, emit, seconds_for

if TYPE_CHECKING:
    import paramserve

CRITEO = (
    "1460 583 10131227 2202608 305 24 12517 633 3 93145 5683 8351593 3194 27 14992 5461306 10 5652 "
    "2173 4 7046547 18 15 286181 105 142572"
)
ROWS = [min(int(size), 2_000_000) for size in CRITEO.split()]
SAMPLES, WIDTH, RATE, BATCHES = 4096, 32, 0.05, 48
SLOPE = torch.randn(SAMPLES, len(ROWS) * WIDTH) / SAMPLES

#: Trains on ids of the shape [tables, samples, bag], given those of the next step too.
Step = Callable[[Tensor, Tensor], object]


def zipf_ids(bag: int) -> Tensor:
    """A large odd factor scatters the frequent ids over each table."""
    rows = torch.tensor(ROWS)[:, None, None]
    ranks = rows ** torch.rand(len(ROWS), SAMPLES, bag, dtype=torch.float64)
    return ranks.long() * 1_000_000_007 % rows


def plain() -> Step:
    tables = nn.ModuleList(nn.EmbeddingBag(rows, WIDTH, mode="sum", sparse=True) for rows in ROWS)
    optimizer = torch.optim.Adagrad(tables.parameters(), lr=RATE)

    def step(ids: Tensor, _: Tensor) -> None:
        optimizer.zero_grad()
        pooled = [table(own) for table, own in zip(tables, ids, strict=True)]
        torch.cat(pooled, 1).backward(SLOPE)
        optimizer.step()

    return step


def fbgemm(bag: int) -> Step:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as engine

    place = engine.EmbeddingLocation.HOST, engine.ComputeDevice.CPU
    tables = engine.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, WIDTH, *place) for rows in ROWS],
        optimizer=engine.OptimType.EXACT_ADAGRAD,
        learning_rate=RATE,
    )
    offsets = bag * torch.arange(len(ROWS) * SAMPLES + 1)
    return lambda ids, _: tables(ids.view(-1), offsets).backward(SLOPE)


def ours(client: "paramserve.Client") -> Step:
    import paramserve.torch

    widths = {str(table): WIDTH for table in range(len(ROWS))}
    tables = paramserve.torch.EmbeddingBagCollection(client, widths, paramserve.Adagrad(lr=RATE))
    optimizer = paramserve.torch.Optimizer(tables, client)

    def step(ids: Tensor, next_ids: Tensor) -> None:
        paramserve.torch.fetch({tables: dict(zip(widths, next_ids, strict=True))}, steps_ahead=1)
        optimizer.zero_grad()
        tables(dict(zip(widths, ids, strict=True))).backward(SLOPE)
        optimizer.step()

    return step


def make_step(way: str, bag: int, stack: contextlib.ExitStack) -> Step:
    if way in ("torch", "fbgemm"):
        return plain() if way == "torch" else fbgemm(bag)
    import paramserve

    from .served import served

    if way == "remote":
        return ours(stack.enter_context(served()))
    return ours(stack.enter_context(paramserve.Server()).connect())


def time_step(way: str, bag: int) -> float:
    torch.manual_seed(0)
    pairs = itertools.pairwise(itertools.cycle([zipf_ids(bag) for _ in range(BATCHES)]))
    with contextlib.ExitStack() as stack:
        step = make_step(way, bag, stack)
        for _ in range(BATCHES):
            step(*next(pairs))
        return seconds_for(lambda: step(*next(pairs)), 41)


for size in BAG_SIZES:
    emit(f"step {sys.argv[1]}/{size}", time_step(sys.argv[1], size))
