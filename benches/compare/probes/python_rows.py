"""The same batch of rows through the wheel, with the server in this process."""

import numpy as np

import paramserve

from . import BATCH, ROWS, WIDTH, emit, seconds_for

random = np.random.default_rng(0)
slopes = random.random((BATCH, WIDTH), np.float32)


def time_step(client: paramserve.Client, optimizer: paramserve.Adagrad | paramserve.Adam) -> float:
    def step() -> None:
        keys = random.integers(ROWS, size=BATCH)
        _, version = client.pull_rows("rows", keys)
        client.push_rows("rows", keys, slopes, version=version)

    client.create_rows("rows", dim=WIDTH, optimizer=optimizer)
    for first in range(0, ROWS, BATCH):
        client.push_rows("rows", np.arange(first, first + BATCH) % ROWS, slopes, version=0)
    return seconds_for(step, 400)


for name, optimizer in (("adagrad", paramserve.Adagrad()), ("adam", paramserve.Adam())):
    with paramserve.Server() as server:
        emit(f"python rows/{name}", time_step(server.connect(), optimizer))
