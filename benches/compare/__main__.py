"""Runs paramserve and its peers back to back, and writes the book's table and plot."""

import argparse
import json
import sys
from pathlib import Path

from . import report
from .contests import CONTESTS
from .runner import ROOT, Build

parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
parser.add_argument(
    "--graph", type=Path, help="a folder with FB15k-237's train.txt, valid.txt and test.txt"
)
parser.add_argument("--rounds", type=int, choices=range(1, 10), default=3, metavar="N")
parser.add_argument("--only", nargs="+", choices=CONTESTS, help="keep the figures of the others")
parser.add_argument("--out", type=Path, default=ROOT / "docs/src/measured", metavar="DIR")
arguments = parser.parse_args()

chosen = arguments.only or list(CONTESTS)
if arguments.graph is None and any(CONTESTS[name].needs_graph for name in chosen):
    parser.error("give --graph, or choose contests that need none with --only")

arguments.out.mkdir(parents=True, exist_ok=True)
store, machine = arguments.out / "figures.json", report.machine()
earlier = json.loads(store.read_text()) if store.exists() else {}
rounds = earlier["rounds"] if earlier.get("machine") == machine else {}

build, graph = Build(), (arguments.graph or Path()).resolve()
for name in chosen:
    print(f"measuring {name}", file=sys.stderr)
    rounds[name] = [CONTESTS[name].measure(build, graph) for _ in range(arguments.rounds)]
    store.write_text(json.dumps({"machine": machine, "rounds": rounds}) + "\n")

results = [
    (row, rounds[name])
    for name, contest in CONTESTS.items()
    if name in rounds
    for row in contest.rows
]
table = report.table(results, machine)
(arguments.out / "table.md").write_text(table)
report.plot(results, arguments.out / "ratios.svg")
print(table)
