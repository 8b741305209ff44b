"""ComplEx as a single-process PyTorch loop on the CPU, until its test MRR reaches the goal."""

import sys
import time
from pathlib import Path

import torch

from . import emit
from .complex_model import BATCH, RATE, ComplEx, Graph

GOAL, MOST_EPOCHS = 0.33, 14

torch.set_num_threads(2)
torch.set_flush_denormal(True)
torch.manual_seed(0)
graph = Graph(Path(sys.argv[1]))
model, seconds = ComplEx(graph, dim=200, negatives=1000, sparse=True), 0.0
optimizer = torch.optim.Adagrad(model.parameters(), lr=RATE)
for epoch in range(1, MOST_EPOCHS + 1):
    start = time.perf_counter()
    for batch in graph.train[torch.randperm(len(graph.train))].split(BATCH):
        model(batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    seconds += time.perf_counter() - start
    if epoch == 2:
        emit("torch epoch", seconds / epoch)
        emit("torch epoch/mrr", model.test_mrr(graph))
    if epoch > 5 and (mrr := model.test_mrr(graph)) >= GOAL:
        emit("torch goal", seconds)
        emit("torch goal/mrr", mrr)
        break
else:
    sys.exit(f"PyTorch did not reach an MRR of {GOAL} in {MOST_EPOCHS} epochs")
