"""Measures accuracy on Fashion-MNIST with rogue sites, with slow sites, and with compression.

One thread plays all sites, in simulated time, so each run is repeatable.
"""

import argparse
import contextlib
import heapq
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import paramserve
from paramserve import Read, Update

from ..links import set_up_switch
from . import classifier
from .classifier import Images, Model
from .sites import bytes_moved, federation

SITES, ROGUES, ROUNDS, SEEDS = 10, 2, 30, range(3)
Attack = Callable[[Model, np.random.Generator], Model]
ATTACKS: dict[str, Attack] = {
    "-10 times the change": lambda change, _: {name: -10 * one for name, one in change.items()},
    "the change reversed": lambda change, _: {name: -one for name, one in change.items()},
    "noise of 1e6": lambda change, random: {
        name: 1e6 * random.standard_normal(one.shape, np.float32) for name, one in change.items()
    },
    "no change": lambda change, _: {name: 0 * one for name, one in change.items()},
    "NaN": lambda change, _: {name: np.nan * one for name, one in change.items()},
}


@dataclass(frozen=True)
class Setting:
    strategy: str = "mean"
    attack: Attack | None = None
    compression: str | None = None
    buffer: int | None = None


@dataclass
class Result:
    #: The simulated time at which each round has closed, in epochs of the fastest site.
    times: list[float]
    accuracies: list[float]
    bytes: int

    def level(self) -> float:
        """The mean accuracy at the end, over the time of three plain rounds."""
        is_late = np.array(self.times) > self.times[-1] - 29.9
        return float(np.array(self.accuracies)[is_late].mean())

    def time_to(self, level: float) -> float:
        """When a round's model first has this accuracy."""
        reached = zip(self.times, self.accuracies, strict=True)
        return next((now for now, accuracy in reached if accuracy >= level), np.inf)


def try_what_is_refused(site: paramserve.Client, model: Model) -> None:
    zeros = 0 * model["output"]
    for attempt in (
        lambda: site.assign("output", zeros),
        lambda: site.alter("output", optimizer=paramserve.SGD(lr=1e6)),
        lambda: site.create_dense("own", zeros, paramserve.SGD()),
        lambda: site.drop("output"),
        lambda: site.snapshot("own"),
    ):
        with contextlib.suppress(paramserve.Error):
            attempt()
            raise AssertionError("a site has changed the server's tables")


def run(setting: Setting, train: Images, held_out: Images, seed: int) -> Result:
    random = np.random.default_rng(seed)
    hands, first = classifier.deal(train, SITES, random), classifier.first_model(random)
    epoch_times = random.permutation(np.geomspace(1, 10, SITES))
    flags = ["--strategy", setting.strategy] + ["--buffer", str(setting.buffer)] * bool(
        setting.buffer
    )
    with federation(SITES, *flags, compression=setting.compression) as own:
        for name, values in first.items():
            own.operator.create_dense(name, values, paramserve.SGD(lr=1))
        # As `paramserve.torch.Rounds` reads them.
        reads = [
            Read(name, rounded=bool(setting.compression) and values.size > 4096)
            for name, values in first.items()
        ]
        result = Result([], [], -bytes_moved())
        loaded = [site.start_pull(reads).wait() for site in own.sites]

        def start_push(number: int) -> paramserve.Ticket:
            site, answer = own.sites[number], loaded[number]
            model = {name: one.values for name, one in zip(first, answer.weights, strict=True)}
            change = classifier.change_after_an_epoch(model, hands[number], random)
            weight = float(len(hands[number].labels))
            if setting.attack and number < ROGUES:
                try_what_is_refused(site, model)
                change, weight = setting.attack(change, random), 1e12
            parts = zip(change.items(), answer.weights, strict=True)
            updates = [Update(name, values, one.version) for (name, values), one in parts]
            return site.start_push(updates, reads, weight=weight, step=answer.step)

        training = sorted(zip(epoch_times, range(SITES), strict=True))
        # Buffered rounds get half the time of plain ones.
        end = ROUNDS * max(epoch_times) / (2 if setting.buffer else 1)
        while True:
            arrivals = [heapq.heappop(training) for _ in range(setting.buffer or SITES)]
            if (now := arrivals[-1][0]) > end + 1e-9:
                break
            for number, ticket in [(number, start_push(number)) for _, number in arrivals]:
                try:
                    loaded[number] = ticket.wait()
                except paramserve.InvalidArgument:
                    own.sites[number]._native.lease_round()
                    loaded[number] = own.sites[number].start_pull(reads).wait()
                heapq.heappush(training, (now + epoch_times[number], number))
            newest = zip(first, loaded[number].weights, strict=True)
            result.times.append(now)
            result.accuracies.append(
                classifier.accuracy({name: one.values for name, one in newest}, held_out)
            )
        result.bytes += bytes_moved()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of the gzipped IDX files")
    parser.add_argument("parts", nargs="+", choices=["rogues", "buffer", "compression"])
    parser.add_argument("--buffer", type=int, nargs="+", default=[2])
    parser.add_argument("--validate", action="store_true", help="hold out training images instead")
    arguments = parser.parse_args()
    set_up_switch()
    train, held_out = (classifier.read(arguments.folder, split) for split in ("train", "t10k"))
    if arguments.validate:
        train, held_out = train.pick(slice(55_000)), train.pick(slice(55_000, None))

    def show(label: str, setting: Setting) -> list[Result]:
        results = [run(setting, train, held_out, seed) for seed in SEEDS]
        figures = (f"{one.accuracies[-1]:.2f}% in {one.bytes / 1e6:.1f} MB" for one in results)
        print(f"{label}: {', '.join(figures)}", flush=True)
        return results

    plain = show("plain rounds", Setting())
    for codec in ("topk:0.04", "int8") if "compression" in arguments.parts else ():
        show(codec, Setting(compression=codec))
    for size in arguments.buffer if "buffer" in arguments.parts else ():
        for goal, own in zip(plain, show(f"buffer {size}", Setting(buffer=size)), strict=True):
            level = goal.level()
            share = own.time_to(level) / goal.time_to(level)
            print(
                f"  reaches {level:.2f}% in {share:.2f} of the time, and ends at {own.level():.2f}%"
            )
    for strategy in ("median", "multi-krum:2:8") if "rogues" in arguments.parts else ():
        for label, attack in ATTACKS.items():
            show(f"{strategy}, {label}", Setting(strategy, attack))


if __name__ == "__main__":
    main()
