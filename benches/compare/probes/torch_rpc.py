"""An SGD step on weights in another process, through PyTorch's RPC: over TCP, or shared memory."""

import sys
from functools import cache, partial

import torch
from torch.distributed import rpc
from torch.multiprocessing.spawn import start_processes

from . import WIRE_CALLS, emit, seconds_for


@cache
def weights(size: int) -> torch.Tensor:
    return torch.rand(size)


def step(gradient: torch.Tensor) -> torch.Tensor:
    return weights(len(gradient)).sub_(gradient, alpha=0.001)


def take_part(rank: int, way: str) -> None:
    torch.set_num_threads(1)
    options = rpc.TensorPipeRpcBackendOptions(
        num_worker_threads=4,
        init_method="tcp://127.0.0.1:29500",
        _transports=["uv"] if way == "tcp" else None,
        _channels=["basic"] if way == "tcp" else None,
    )
    rpc.init_rpc(str(rank), rank=rank, world_size=2, rpc_backend_options=options)
    if rank == 1:
        for power, calls in WIRE_CALLS.items():
            call = partial(rpc.rpc_sync, "0", step, (torch.rand(1 << power),))
            emit(f"rpc {way}/{power}", seconds_for(call, calls))
    rpc.shutdown()


if __name__ == "__main__":
    start_processes(take_part, (sys.argv[1],), nprocs=2)
