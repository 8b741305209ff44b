"""Runs paramserve and its peers back to back on two CPUs, and writes the book's table and plot.

It needs Linux with user namespaces, `ip` and `taskset`, and installs the peers under target/.
A round of all contests takes about twelve minutes. Run nothing else meanwhile.
"""

import argparse
from pathlib import Path

from .contests import CONTESTS
from .runner import CORES, ROOT


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    option = parser.add_argument
    option("--graph", type=Path, metavar="DIR", help="FB15k-237 as train.txt, valid.txt, test.txt")
    option("--rounds", type=int, default=3, metavar="N", help="how often to run each contest")
    option(
        "--only",
        nargs="+",
        choices=CONTESTS,
        default=list(CONTESTS),
        help="run these, and keep the others' figures",
    )
    option(
        "--out",
        type=Path,
        default=ROOT / "docs/src/measured",
        metavar="DIR",
        help="where to write (default: docs/src/measured)",
    )
    arguments = parser.parse_args()

    has_graph = arguments.graph and all(
        (arguments.graph / f"{split}.txt").is_file() for split in ("train", "valid", "test")
    )
    if not has_graph and any(CONTESTS[name].needs_graph for name in arguments.only):
        parser.error("give FB15k-237's folder as --graph, or choose other contests with --only")
    if arguments.rounds < 1 or len(CORES) < 2:
        parser.error("it needs at least one round, and two CPUs")
    return arguments


if __name__ == "__main__":
    parse()
