"""ComplEx in PyTorch with everything on the GPU, and each training step replayed as one CUDA graph.

Its arguments are the figure's name, the graph, the floats in a row, the negatives and the epochs.
Without CUDA it runs the same steps on the CPU, which the table's heading then says.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from . import emit
from .complex_model import BATCH, RATE, ComplEx, Graph

name, folder, (dim, negatives, epochs) = sys.argv[1], Path(sys.argv[2]), map(int, sys.argv[3:])
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
graph = Graph(folder)
model, examples = ComplEx(graph, dim, negatives, sparse=False).to(device), graph.train.to(device)
tables = list(model.parameters())
squares = [torch.zeros_like(table) for table in tables]
#: A CUDA graph reads fixed addresses, so each batch is copied here.
batch = examples[:BATCH].clone()


def step() -> None:
    """Dense Adagrad, since `torch.optim.Adagrad` does not support capture."""
    gradients = torch.autograd.grad(model(batch), tables)
    for table, square, gradient in zip(tables, squares, gradients, strict=True):
        root = square.addcmul_(gradient, gradient).sqrt().add_(1e-10)
        table.data.addcdiv_(gradient, root, value=-RATE)


def captured() -> Callable[[], None]:
    """Capturing needs a step before it, on a stream of its own, which loads the libraries."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        step()
    return recording.replay


run = captured() if device == "cuda" else step
start = time.perf_counter()
for _ in range(epochs):
    order = torch.randperm(len(examples), device=device)[: len(examples) // BATCH * BATCH]
    for chosen in order.view(-1, BATCH):
        torch.index_select(examples, 0, chosen, out=batch)
        run()
tables[0].sum().item()  # Waits for the GPU.
emit(name, (time.perf_counter() - start) / epochs)
emit(f"{name}/mrr", model.test_mrr(graph))
