"""Programs that each time some work, and print a line of JSON for each figure."""

import json
import statistics
import time
from collections.abc import Callable

#: The row table of the comparison: its rows, their width, and how many a step pulls and pushes.
ROWS, WIDTH, BATCH = 4_000_000, 64, 16_384
#: The tensors that cross the wire have 2 to these powers of values, and are timed so many times.
WIRE_CALLS = {8: 500, 20: 40, 24: 12}
#: How many ids each feature of the recommender has for a sample.
BAG_SIZES = (1, 10)


def seconds_for(work: Callable[[], object], calls: int) -> float:
    """The median time of a call, after a few that warm up."""
    times = []
    for _ in range(3 + calls):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:])


def emit(name: str, value: float) -> None:
    print(json.dumps({name: value}), flush=True)
