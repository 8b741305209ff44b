"""Measures a server's memory and time with a thousand sites, each on its own connection."""

import argparse
import os
import resource
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import paramserve
from paramserve import Read, Update

from ..links import set_up_switch
from .sites import federation

WEIGHTS, ROUNDS, LIMIT_MIB = 1_000_000, 10, 6144
#: The sites share this many different updates, to spare this process's memory.
CHANGES = 10


def measure(count: int, strategy: str, compression: str | None) -> None:
    flags = ("--strategy", strategy, "--max-memory-mib", str(LIMIT_MIB))
    with federation(count, *flags, compression=compression) as own:
        process, random = Path(f"/proc/{own.server.process}"), np.random.default_rng(0)

        def usage() -> tuple[int, float]:
            """The server's peak resident MiB, and its seconds on a CPU."""
            peak = int((process / "status").read_text().split("VmHWM:")[1].split()[0]) >> 10
            ticks = (process / "stat").read_text().split()[13:15]
            return peak, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

        first = random.standard_normal(WEIGHTS, np.float32)
        own.operator.create_dense("w", first, paramserve.SGD(lr=1))
        changes = 0.01 * random.standard_normal((CHANGES, WEIGHTS), np.float32)
        merged = np.median(changes, axis=0) if strategy == "median" else changes.mean(axis=0)
        models = np.empty((count, WEIGHTS), np.float32)
        reads = [[Read("w", out=model, rounded=bool(compression))] for model in models]
        (_, idle), start = usage(), time.perf_counter()
        tickets = [site.start_pull(read) for site, read in zip(own.sites, reads, strict=True)]
        for _ in range(ROUNDS):
            versions = [ticket.wait().weights[0].version for ticket in tickets]
            tickets = [
                site.start_push([Update("w", changes[number % CHANGES], version)], read)
                for number, (site, read, version) in enumerate(
                    zip(own.sites, reads, versions, strict=True)
                )
            ]
        assert all(len(ticket.wait().participants) == count for ticket in tickets)
        (peak, busy), seconds = usage(), time.perf_counter() - start
        assert all(np.array_equal(model, models[0]) for model in models)
        assert np.allclose(
            own.operator.pull("w")[0], first - ROUNDS * merged, atol=1e-2 if compression else 1e-4
        )
        assert peak < LIMIT_MIB, peak
        print(
            f"{strategy}, {compression}: {seconds / ROUNDS:.1f} s a round; the server's peak is {peak} MiB, "
            f"and its CPU time {(busy - idle) / ROUNDS / count * 1e3:.1f} ms for each site and round"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=1000)
    parser.add_argument("--compression")
    parser.add_argument("strategies", nargs="*", default=["mean", "median"])
    arguments = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    set_up_switch()
    for name in arguments.strategies:
        sites = get_context("fork").Process(
            target=measure, args=(arguments.sites, name, arguments.compression)
        )
        sites.start()
        sites.join()
        assert sites.exitcode == 0
