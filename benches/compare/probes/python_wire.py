"""An SGD step on weights in another process, through the wheel. Each call returns a new array."""

from functools import partial

import numpy as np

import paramserve

from . import WIRE_CALLS, emit, seconds_for
from .served import served

with served() as client:
    way = "shm" if client.uses_shared_memory else "tcp"
    for power, calls in WIRE_CALLS.items():
        gradient = np.random.default_rng(0).random(1 << power, np.float32)
        client.create_dense(str(power), gradient, paramserve.SGD(lr=0.001))
        call = partial(client.push_pull, str(power), gradient, version=0)
        emit(f"python {way}/{power}", seconds_for(call, calls))
