"""Runs a probe, a benchmark or the command, on two cores unless told otherwise, and collects its figures."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

Figures = dict[str, float]

ROOT = Path(__file__).parents[2]
CORES = sorted(os.sched_getaffinity(0))
MOST_SECONDS = 3600
FBGEMM_PYTHON = ROOT / "target/fbgemm/bin/python"

# Each probe gets a network of its own, so that no peer can reach anything outside.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "bash",
    "-ec",
    'ip link set dev lo up; "$0" "$@"',
]
LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "GLOO_SOCKET_IFNAME": "lo", "TP_SOCKET_IFNAME": "lo"}


def output(command: Sequence[object], cores: int = 2, **variables: str) -> str:
    pinned = ["taskset", "--cpu-list", ",".join(map(str, CORES[:cores])), *map(str, command)]
    done = subprocess.run(
        pinned,
        check=False,
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=MOST_SECONDS,
    )
    if done.returncode != 0:
        sys.exit(f"{done.stderr}\n{' '.join(pinned)} failed")
    return done.stdout


def probe(
    name: str, *arguments: object, cores: int = 2, python: object = sys.executable, **variables: str
) -> Figures:
    command = [*ISOLATED, python, "-m", f"compare.probes.{name}", *arguments]
    lines = [
        line
        for line in output(command, cores, **LOCAL, **variables).splitlines()
        if line.startswith("{")
    ]
    return {key: value for line in lines for key, value in json.loads(line).items()}


class Build:
    """A plain release build of the command and the benchmarks."""

    def __init__(self) -> None:
        command = ["cargo", "build", "--release", "--locked", "--bins", "--bench=*"]
        messages = map(json.loads, output([*command, "--message-format=json"]).splitlines())
        self._programs = {
            message["target"]["name"]: message["executable"]
            for message in messages
            if message.get("executable")
        }

    def bench(self, name: str, pattern: str, *, per_byte: bool = False) -> Figures:
        """The median seconds of an iteration, for each benchmark that matches."""
        figures = {}
        with TemporaryDirectory() as folder:
            output([self._programs[name], "--bench", pattern], CRITERION_HOME=folder)
            for result in Path(folder).glob("**/new"):
                about, sample = (
                    json.loads((result / f"{part}.json").read_text())
                    for part in ("benchmark", "sample")
                )
                nanoseconds = statistics.median(
                    total / count
                    for total, count in zip(sample["times"], sample["iters"], strict=True)
                )
                figures[about["full_id"]] = (
                    nanoseconds / 1e9 / (about["throughput"]["Bytes"] if per_byte else 1)
                )
        return figures

    def command(self, *arguments: object, cores: int = 2) -> tuple[dict[str, Any], float]:
        """The results of `paramserve`, and the seconds of its whole process."""
        start = time.perf_counter()
        text = output([self._programs["paramserve"], *arguments, "--json"], cores)
        return json.loads(text), time.perf_counter() - start

    def train(self, graph: Path, flags: str, cores: int) -> tuple[dict[str, Any], float]:
        """The same for `paramserve train`, whose model is thrown away."""
        with TemporaryDirectory() as out:
            return self.command("train", graph, "--out", out, *flags.split(), cores=cores)
