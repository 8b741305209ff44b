"""Measures replicas. Run it under `unshare --map-root-user --net`."""

import os
import tempfile
import threading
import time
from contextlib import ExitStack

import numpy as np

import paramserve

from .links import server, set_up_switch

os.environ["PARAMSERVE_SHARED_MEMORY"] = "0"
ROWS, DIM, KEYS = 4096, 64, 1_000_000
SECONDS = 6.0
KINDS = {"no replica": None, "a read replica": [], "a standby": ["--standby"]}
random = np.random.default_rng(0)
GRADIENT = random.standard_normal((ROWS, DIM), np.float32)


def wait_until_current(address: str) -> None:
    with paramserve.connect(address, role="read") as client:
        while True:
            stats = client.stats()["replication"]
            if stats["is_serving"] and (stats["is_in_step"] or stats["role"] == "reader"):
                return
            time.sleep(0.01)


def freshness(pushes: int = 3000, per_second: int = 50) -> None:
    """The time from the start of a push to a pull of its rows from a replica. Both servers have a folder."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        primary = stack.enter_context(server("--dir", f"{folder}/a"))
        replica = stack.enter_context(server("--dir", f"{folder}/b", "--follow", primary.address))
        client = stack.enter_context(paramserve.connect(primary.address))
        reader = stack.enter_context(paramserve.connect(replica.address, role="read"))
        version = client.create_rows("rows", DIM, paramserve.Adagrad())
        batches, starts, ends = random.integers(KEYS, size=(pushes, ROWS)), [], []

        def read() -> None:
            for number, keys in enumerate(batches, 1):
                reader.pull_rows("rows", keys[:16], at_least=number)
                ends.append(time.perf_counter())

        reading = threading.Thread(target=read)
        reading.start()
        first = time.perf_counter()
        for number, keys in enumerate(batches):
            time.sleep(max(0, first + number / per_second - time.perf_counter()))
            starts.append(time.perf_counter())
            version = client.push_rows("rows", keys, GRADIENT, version)
        reading.join()
        median, high, most = np.percentile(np.subtract(ends, starts), [50, 99, 100]) * 1e3
        own, copied = (one.pull_rows("rows", np.arange(KEYS))[0] for one in (client, reader))
        print(
            f"readable after {median:.1f} ms, 99% after {high:.1f} ms, all after {most:.0f} ms; "
            f"the same bits: {own.tobytes() == copied.tobytes()}"
        )


def per_second(address: str, workers: int, pulls: bool, pushes: bool) -> float:
    def work(seed: int) -> None:
        dice = np.random.default_rng(seed)
        with paramserve.connect(address) as client:
            version = client.create_rows("rows", DIM, paramserve.Adagrad())
            while time.perf_counter() < end:
                keys = dice.integers(KEYS, size=ROWS)
                if pulls:
                    _, version = client.pull_rows("rows", keys)
                if pushes:
                    version = client.push_rows("rows", keys, GRADIENT, version)
                done.append(time.perf_counter())

    end, done = time.perf_counter() + SECONDS, list[float]()
    threads = [threading.Thread(target=work, args=[seed]) for seed in range(workers)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return (len(done) - 1) / (max(done) - min(done))


def cost(mbit: int = 200) -> None:
    """Each server has a folder and a link of its own."""
    for name, flags in KINDS.items():
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            primary = stack.enter_context(server("--dir", f"{folder}/a", mbit=mbit)).address
            if flags is not None:
                follow = ["--dir", f"{folder}/b", "--follow", primary, *flags]
                wait_until_current(stack.enter_context(server(*follow, mbit=mbit)).address)
            rates = [per_second(primary, *work) for work in ((1, False, True), (4, False, True))]
            rates.append(per_second(primary, 4, True, True))
            print(
                "{}: {:.1f} pushes/s from 1 worker, {:.1f} from 4, and {:.1f} pulls and pushes/s from 4".format(
                    name, *rates
                )
            )


def copy(rows: int = 10_000_000, dim: int = 16, mbit: int = 1000) -> None:
    """From the start of a replica's process until it serves, while one row is pushed each millisecond."""
    with ExitStack() as stack:
        primary = stack.enter_context(server(mbit=mbit)).address
        client = stack.enter_context(paramserve.connect(primary))
        version = client.create_rows("rows", dim, paramserve.Adagrad())
        gradient = np.ones((100_000, dim), np.float32)
        for keys in np.arange(rows).reshape(-1, len(gradient)):
            version = client.push_rows("rows", keys, gradient, version)
        is_done, pauses = threading.Event(), []

        def push() -> None:
            while not is_done.wait(0.001):
                start = time.perf_counter()
                client.push_rows("rows", random.integers(rows, size=1), gradient[:1], version)
                pauses.append(time.perf_counter() - start)

        pushing, start = threading.Thread(target=push), time.perf_counter()
        pushing.start()
        wait_until_current(stack.enter_context(server("--follow", primary, mbit=mbit)).address)
        seconds, size = time.perf_counter() - start, rows * (8 + 2 * 4 * dim)
        is_done.set()
        pushing.join()
        print(
            f"{size / 1e9:.2f} GB copied in {seconds:.1f} s, of which the link needs {size * 8e-6 / mbit:.1f} s; "
            f"the slowest push meanwhile took {max(pauses) * 1e3:.0f} ms"
        )


set_up_switch()
freshness()
cost()
copy()
