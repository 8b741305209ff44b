"""Measures a group of servers. Run it under `unshare --map-root-user --net`."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import paramserve

from .links import server, set_up_switch

os.environ["PARAMSERVE_SHARED_MEMORY"] = "0"
SECONDS = 4.0


@contextmanager
def group(count: int, mbit: int | None = None) -> Iterator[tuple[paramserve.Client, int]]:
    """Yields a client, and the first server's process id. With `mbit`, each has a link that slow."""
    with ExitStack() as stack:
        servers = [stack.enter_context(server(mbit=mbit)) for _ in range(count)]
        client = stack.enter_context(paramserve.connect([one.address for one in servers]))
        yield client, servers[0].process


def seconds_a_push(client: paramserve.Client, values: int) -> float:
    gradient, times = np.ones(values, np.float32), list[float]()
    version = client.create_dense(f"w{values}", gradient, paramserve.SGD())
    while sum(times) < SECONDS:
        start = time.perf_counter()
        client.push(f"w{values}", gradient, version)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rsplit(")")[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def links() -> None:
    for count in (1, 4):
        with group(count, 200) as (client, _):
            rate = 4 * 2**22 / seconds_a_push(client, 2**22) / 1e6
            print(f"{count} servers with 200 Mbit/s each: {rate:.1f} MB/s", flush=True)


def calls() -> None:
    """Pulls and pushes a few rows on each server, so that the first does little but order them."""
    for count in (2, 4, 8):
        with group(count) as (client, first):
            version = client.create_rows("rows", 4, paramserve.SGD())
            keys, gradient = np.arange(8 * count), np.ones((8 * count, 4), np.float32)
            start, before, made = time.perf_counter(), cpu_seconds(first), 0
            while time.perf_counter() - start < SECONDS:
                client.pull_rows("rows", keys)
                client.push_rows("rows", keys, gradient, version)
                made += 2
            each = (cpu_seconds(first) - before) / made
            print(
                f"{count} servers: {SECONDS / made * 1e3:.2f} ms a call, {each * 1e6:.0f} µs of it on the first's CPU"
            )


set_up_switch()
links()
calls()
