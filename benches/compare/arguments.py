"""Runs paramserve and its peers back to back, and writes the book's table and plot.

It needs Linux with user namespaces, `ip` and `taskset`, and installs the peers under target/.
A round of all contests on two CPUs takes about twelve minutes. Run nothing else meanwhile.
"""

import argparse
from pathlib import Path

from .contests import CONTESTS
from .gpu_contests import GPU_CONTESTS
from .runner import CORES, ROOT


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    option = parser.add_argument
    option("--graph", type=Path, metavar="DIR", help="FB15k-237 as train.txt, valid.txt, test.txt")
    option("--rounds", type=int, default=3, metavar="N", help="how often to run each contest")
    option("--gpu", action="store_true", help="run the contests on the GPU and on all CPUs instead")
    option(
        "--only",
        nargs="+",
        choices=CONTESTS | GPU_CONTESTS,
        help="run these, and keep the others' figures",
    )
    option(
        "--out",
        type=Path,
        metavar="DIR",
        help="where to write (default: docs/src/measured, or its folder gpu)",
    )
    arguments = parser.parse_args()
    contests = arguments.contests = GPU_CONTESTS if arguments.gpu else CONTESTS
    arguments.only = arguments.only or list(contests)
    arguments.out = arguments.out or ROOT / "docs/src/measured" / ("gpu" if arguments.gpu else "")
    if not contests.keys() >= set(arguments.only):
        parser.error(
            f"{'with' if arguments.gpu else 'without'} --gpu, choose from {list(contests)}"
        )

    has_graph = arguments.graph and all(
        (arguments.graph / f"{split}.txt").is_file() for split in ("train", "valid", "test")
    )
    if not has_graph and any(contests[name].needs_graph for name in arguments.only):
        parser.error("give FB15k-237's folder as --graph, or choose other contests with --only")
    if arguments.rounds < 1 or len(CORES) < 2:
        parser.error("it needs at least one round, and two CPUs")
    return arguments


if __name__ == "__main__":
    parse()
