"""An SGD step on weights in a Ray actor. On one host its tensors go through shared memory."""

from typing import Any

import numpy as np
import ray
import torch
from numpy.typing import NDArray

from . import WIRE_CALLS, emit, seconds_for


class Holder:
    def __init__(self, size: int) -> None:
        torch.set_num_threads(1)
        self.weights = torch.rand(size)

    def step(self, gradient: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.weights.sub_(torch.from_numpy(gradient), alpha=0.001).numpy()


def time_step(size: int, calls: int) -> float:
    holder: Any = ray.remote(Holder).remote(size)  # Its methods are made at run time.
    gradient = torch.rand(size).numpy()
    return seconds_for(lambda: ray.get(holder.step.remote(gradient)), calls)


ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
for power, calls in WIRE_CALLS.items():
    emit(f"ray/{power}", time_step(1 << power, calls))
ray.shutdown()
