"""Ranks a saved model's test triples with NumPy alone, as a check on `paramserve evaluate`.

Usage: paramserve evaluate DIR --json | python rank_with_numpy.py DIR
Prints both sets of figures, and fails if they differ.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

# The command scores in f32 and this script in f64, so a near tie may fall either way.
TOLERANCE = 5e-4


def as_complex(rows: NDArray[np.float32]) -> NDArray[np.complex128]:
    real, imaginary = np.hsplit(rows.astype(np.float64), 2)
    return np.asarray(real + 1j * imaginary, dtype=np.complex128)


def filtered_ranks(folder: Path) -> NDArray[np.float64]:
    model = load_file(folder / "model.safetensors")
    splits = load_file(folder / "triples.safetensors")
    entities, relations = as_complex(model["entities"]), as_complex(model["relations"])
    conjugates = entities.conj()

    def both_ways(split: str) -> list[tuple[int, int, int]]:
        facts = [(head, link, tail) for head, link, tail in splits[split].tolist()]
        return facts + [(tail, link + len(relations) // 2, head) for head, link, tail in facts]

    known = defaultdict(list)
    for split in ("train", "valid", "test"):
        for given, link, answer in both_ways(split):
            known[given, link].append(answer)

    ranks = []
    for given, link, answer in both_ways("test"):
        scores = (conjugates @ (entities[given] * relations[link])).real
        rivals = np.delete(scores, known[given, link])
        ranks.append(1 + np.sum(rivals > scores[answer]) + np.sum(rivals == scores[answer]) / 2)
    return np.array(ranks)


def main() -> int:
    ranks = filtered_ranks(Path(sys.argv[1]))
    figures = {"mrr": np.mean(1 / ranks)} | {
        f"hits_at_{k}": np.mean(ranks <= k) for k in (1, 3, 10)
    }
    claimed = json.load(sys.stdin)["test"]
    for name, value in figures.items():
        print(f"{name:<11} NumPy {value:.6f}  paramserve {claimed[name]:.6f}")
    return int(any(abs(value - claimed[name]) > TOLERANCE for name, value in figures.items()))


if __name__ == "__main__":
    sys.exit(main())
