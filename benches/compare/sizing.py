"""Checks the sizing guide's model against servers on a loopback link of a chosen speed.

It changes that link, so it refuses to run in a network namespace that has any route.
"""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

import paramserve

from .links import set_up_switch

os.environ["PARAMSERVE_SHARED_MEMORY"] = "0"
WIDTH, STORED, SECONDS = 64, 1 << 18, 3.0
ROWS, COMPUTE = 4096, 0.1
#: Workers, servers, and the link's Mbit/s.
CASES = [
    (1, 1, None),
    (4, 1, None),
    (64, 1, None),
    (64, 2, None),
    (1, 1, 1000),
    (16, 1, 1000),
    (16, 1, 250),
]


def steps_per_second(workers: int, servers: int, rows: int, compute: float) -> float:
    def work(seed: int) -> float:
        random, gradient = np.random.default_rng(seed), np.ones((rows, WIDTH), np.float32)
        with paramserve.connect(addresses) as client:
            start, steps = time.perf_counter(), 0
            while time.perf_counter() < start + SECONDS:
                keys = random.integers(STORED, size=rows)
                _, version = client.pull_rows("rows", keys)
                time.sleep(compute)
                client.push_rows("rows", keys, gradient, version)
                steps += 1
            return steps / (time.perf_counter() - start)

    with ExitStack() as stack, ThreadPoolExecutor(workers) as pool:
        started = [stack.enter_context(paramserve.Server("127.0.0.1:0")) for _ in range(servers)]
        addresses = [str(server.address) for server in started]
        with paramserve.connect(addresses) as client:
            client.create_rows("rows", WIDTH, paramserve.Adagrad())
        return sum(pool.map(work, range(workers)))


set_up_switch()
overhead = 1 / steps_per_second(1, 1, 1, 0)
per_row = (1 / steps_per_second(1, 1, 4 * ROWS, 0) - overhead) / (4 * ROWS)
print(f"o = {overhead * 1e3:.2f} ms, t = {per_row * 1e6:.2f} µs")
for workers, servers, mbit in CASES:
    # Here the servers share their cores, and both directions share one link.
    serving = servers * overhead + ROWS * per_row
    sending = ROWS * (16 + 8 * WIDTH) * 8 / (mbit * 1e6) if mbit else 0.0
    if mbit:
        shape = f"tc qdisc replace dev lo root tbf rate {mbit}mbit burst 256kb latency 500ms"
        subprocess.run(shape.split(), check=True)
    predicted = min(workers / (COMPUTE + serving + sending), 1 / max(serving, sending))
    measured = steps_per_second(workers, servers, ROWS, COMPUTE)
    print(f"| {workers} | {servers} | {mbit or ''} | {predicted:.1f} | {measured:.1f} |")
