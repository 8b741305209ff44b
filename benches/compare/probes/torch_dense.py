"""PyTorch's in-place sum, which stands for the memory's bandwidth, and its fused Adam."""

from functools import partial

import torch

from . import emit, seconds_for

for threads in (1, 2):
    torch.set_num_threads(threads)
    total, term = torch.rand(2, 1 << 26)
    moved_bytes = 3 * total.nbytes
    emit(f"axpy/{threads}", seconds_for(partial(total.add_, term, alpha=0.5), 15) / moved_bytes)

weights = torch.rand(1 << 24, requires_grad=True)
weights.grad = torch.rand_like(weights) - 0.5
emit("fused adam", seconds_for(torch.optim.Adam([weights], fused=True).step, 40))
