"""Runs the chosen contests, and writes the figures of all."""

import json
import sys
from pathlib import Path

from . import report
from .arguments import parse
from .runner import CORES, Build

arguments = parse()
contests, build, graph = arguments.contests, Build(), (arguments.graph or Path()).resolve()
machine = (
    f"{report.gpus(build)}; {report.machine(len(CORES))}" if arguments.gpu else report.machine(2)
)
arguments.out.mkdir(parents=True, exist_ok=True)
store, rounds = arguments.out / "figures.json", {}
if store.exists() and set(arguments.only) != set(contests):
    earlier = json.loads(store.read_text())
    if earlier["machine"] != machine:
        sys.exit(f"{store} is from {earlier['machine']}; run every contest, or give another --out")
    rounds = earlier["rounds"]

for name in arguments.only:
    print(f"measuring {name}", file=sys.stderr)
    rounds[name] = [contests[name].measure(build, graph) for _ in range(arguments.rounds)]
    store.write_text(json.dumps({"machine": machine, "rounds": rounds}) + "\n")

results = [
    (row, rounds[name])
    for name, contest in contests.items()
    if name in rounds
    for row in contest.rows
]
table = report.table(results, machine)
(arguments.out / "table.md").write_text(table)
report.plot(results, arguments.out / "ratios.svg")
print(table)
