"""Writes what Flower makes of 1 to 100 nodes' models, for the tests of averaging to follow.

Usage, with Flower installed:
    python scripts/flower_strategies.py > crates/ps-core/tests/averaging/flower_strategies.txt

Each line is a case's name, the number of nodes, and the model. `flower.rs`, beside the output, has
the same cases and computes the same inputs.
"""

import flwr
import numpy as np
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAdagrad, FedAvgM, Strategy, aggregate
from numpy.typing import NDArray

VALUES = 3
ROUNDS = 3

Model = list[NDArray[np.float64]]


def model(number: int) -> Model:
    """Values between -1 and 1 that f32 holds exactly."""
    mixed = [(number + 3) ** 2 * (7919 + 104_729 * i) + 31 * i for i in range(VALUES)]
    return [np.array([value % 65_521 / 32_768 - 1 for value in mixed])]


def updates(nodes: int, round_: int = 0) -> list[tuple[Model, int]]:
    return [(model(1 + 100 * round_ + node), 1 + node % 7) for node in range(nodes)]


def after_rounds(strategy: Strategy, nodes: int) -> Model:
    for round_ in range(ROUNDS):
        results = [
            (None, FitRes(Status(Code.OK, ""), ndarrays_to_parameters(weights), size, {}))
            for weights, size in updates(nodes, round_)
        ]
        merged, _ = strategy.aggregate_fit(round_ + 1, results, [])
    arrays: Model = parameters_to_ndarrays(merged)
    return arrays


def cases(nodes: int) -> dict[str, Model]:
    faulty, start = nodes // 5, ndarrays_to_parameters(model(0))
    momentum = FedAvgM(initial_parameters=start, server_learning_rate=0.5, server_momentum=0.9)
    return {
        "mean": aggregate.aggregate(updates(nodes)),
        "median": aggregate.aggregate_median(updates(nodes)),
        "trimmed": aggregate.aggregate_trimmed_avg(updates(nodes), 0.2),
        "krum": aggregate.aggregate_krum(updates(nodes), faulty, 0),
        "multi-krum": aggregate.aggregate_krum(updates(nodes), faulty, nodes - faulty),
        "fedavgm": after_rounds(momentum, nodes),
        "fedadagrad": after_rounds(FedAdagrad(initial_parameters=start, eta=0.1, tau=1e-3), nodes),
    }


if __name__ == "__main__":
    print(f"# Made by scripts/flower_strategies.py with Flower {flwr.__version__}.")
    for count in range(1, 101):
        for name, [values] in cases(count).items():
            print(name, count, *(f"{value:.9f}" for value in values))
