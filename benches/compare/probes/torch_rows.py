"""PyTorch's look-up and sparse step of a batch of rows, on whichever thread count suits it."""

import torch

from . import BATCH, ROWS, WIDTH, emit, seconds_for

table, slopes = torch.rand(ROWS, WIDTH, requires_grad=True), torch.rand(BATCH, WIDTH)


def time_step(optimizer: torch.optim.Optimizer, threads: int) -> float:
    def step() -> None:
        keys = torch.randint(ROWS, (1, BATCH))
        torch.index_select(table.detach(), 0, keys[0])
        table.grad = torch.sparse_coo_tensor(keys, slopes, (ROWS, WIDTH), check_invariants=False)
        optimizer.step()

    torch.set_num_threads(threads)
    return seconds_for(step, 40)


for name, kind in (("adagrad", torch.optim.Adagrad), ("adam", torch.optim.SparseAdam)):
    emit(f"torch rows/{name}", min(time_step(kind([table]), threads) for threads in (1, 2)))
