"""Measures row tables that are larger than a server's memory limit, through `paramserve serve`.

The page cache would hide the disk, so `--cap` names a memory cgroup for the server that spills.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import paramserve

BATCH, SECONDS = 16_384, 6.0
WARM_UP = {"Zipf 1.2": 50, "Zipf 1.0": 15, "uniform": 1}
Keys = NDArray[np.uint64]


@contextmanager
def serve(mib: int, cap: Path | None) -> Iterator[tuple[paramserve.Client, Callable[[], int]]]:
    """Yields a client of a new server, and a function that gives the server's peak MiB."""
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--listen 127.0.0.1:0 --no-journal --max-memory-mib {mib} --dir".split()
        command = [sys.executable, "-m", "paramserve", "serve", *flags, folder]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            if cap is not None:
                (cap / "cgroup.procs").write_text(str(server.pid))
            status = Path(f"/proc/{server.pid}/status")
            assert server.stdout is not None
            with paramserve.connect(server.stdout.readline().split()[-1], timeout=600) as client:
                yield client, lambda: int(status.read_text().split("VmHWM:")[1].split()[0]) >> 10
        finally:
            server.kill()
            server.wait()


def fill(client: paramserve.Client, rows: int, width: int) -> None:
    version = client.create_rows("rows", width, paramserve.Adagrad())
    page = (1 << 20) // width
    gradient = np.ones((page, width), np.float32)
    for first in range(0, rows, page):
        keys = np.arange(first, min(first + page, rows))
        client.push_rows("rows", keys, gradient[: len(keys)], version)


def train(client: paramserve.Client, draw: Callable[[], Keys], width: int, warm_up: float) -> str:
    """Pulls and pushes, and describes the speed and the reads from disk after `warm_up` seconds."""
    gradient = np.ones((BATCH, width), np.float32)
    for duration in (warm_up, SECONDS):
        before, seconds, rows = client.stats()["tables"][0], 0.0, 0
        while seconds < duration:
            keys, start = draw(), time.perf_counter()
            client.push_rows("rows", keys, gradient, client.pull_rows("rows", keys)[1])
            seconds, rows = seconds + time.perf_counter() - start, rows + BATCH
    reads = client.stats()["tables"][0]["disk_reads"] - before["disk_reads"]
    return f"{rows / seconds:,.0f} rows/s, {reads / rows:.3f} reads from disk for each key"


def speed(cap: Path | None) -> None:
    rows, width, random = 8_000_000, 64, np.random.default_rng(0)
    # Which keys are hot has nothing to do with the order in which they were stored.
    keys = random.permutation(rows).astype(np.uint64)
    draws: dict[str, Callable[[], Keys]] = {
        "uniform": lambda: keys[random.integers(rows, size=BATCH)]
    }
    for exponent in (1.0, 1.2):
        shares = np.cumsum(np.arange(1.0, rows + 1) ** -exponent)

        def zipf(shares: NDArray[np.float64] = shares) -> Keys:
            return np.asarray(keys[shares.searchsorted(random.random(BATCH) * shares[-1])])

        draws[f"Zipf {exponent}"] = zipf
    for mib, own_cap in ((8192, None), (1152, cap)):
        with serve(mib, own_cap) as (client, peak):
            fill(client, rows, width)
            on_disk = client.stats()["tables"][0]["disk_bytes"] / (8 * width * rows)
            for name, draw in reversed(draws.items()):
                # The cache starts with arbitrary rows, and takes long to find the hot ones.
                speed = train(client, draw, width, 1 if on_disk == 0 else WARM_UP[name])
                print(f"{on_disk:.0%} on disk, {name}: {speed}", flush=True)
            print(f"peak {peak():,} MiB under a limit of {mib:,}")


def scale(_: Path | None) -> None:
    for rows in (10**7, 10**8):
        with serve(4096, None) as (client, peak):
            start = time.perf_counter()
            fill(client, rows, 8)
            filled = time.perf_counter()
            client.checkpoint()
            saved, disk = time.perf_counter(), client.stats()["tables"][0]["disk_bytes"] >> 20
            print(
                f"{rows:,} rows: pushed in {filled - start:.1f} s, checkpoint in "
                f"{saved - filled:.1f} s, {disk:,} MiB on disk, peak {peak():,} MiB",
                flush=True,
            )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("what", choices=["speed", "scale"])
parser.add_argument("--cap", type=Path, help="the folder of a cgroup with a limit of 1,344 MiB")
arguments = parser.parse_args()
{"speed": speed, "scale": scale}[arguments.what](arguments.cap)
