"""Turns the figures of several rounds into a table and a plot."""

import platform
from importlib.metadata import version
from pathlib import Path
from statistics import median

import matplotlib.pyplot as plt
import torch

from .contests import Row
from .runner import Build, Figures, output

Results = list[tuple[Row, list[Figures]]]

#: For each unit, its factor and the power of the seconds.
UNITS = {
    "s": (1, 1),
    "ms": (1e3, 1),
    "µs": (1e6, 1),
    "triples/s": (1, -1),
    "GB/s": (1e-9, -1),
    "GFLOP/s": (1e-9, -1),
}


def machine(cpus: int) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.split(": ")[1] for line in lines if "model name" in line), platform.machine())
    peers = {"PyTorch": "torch", "PyKEEN": "pykeen", "Ray": "ray", "NumPy": "numpy"}
    versions = ", ".join(f"{name} {version(package)}" for name, package in peers.items())
    return f"{cpus} CPUs of {cpu}; Rust {output(['rustc', '--version']).split()[1]}, {versions}"


def gpus(build: Build) -> str:
    """The devices of both sides."""
    adapters = build.command("devices")[0]["adapters"]
    if not adapters:
        raise SystemExit("paramserve finds no GPU; install the card's Vulkan driver")
    has_cuda = torch.cuda.is_available()
    theirs = torch.cuda.get_device_name() if has_cuda else "the CPU, for lack of CUDA"
    return f"paramserve on {adapters[0]['name']} ({adapters[0]['driver']}), PyTorch on {theirs}"


def short(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def speedups(row: Row, rounds: list[Figures]) -> list[float]:
    return sorted(figures[row.theirs] / figures[row.ours] for figures in rounds)


def table(results: Results, description: str) -> str:
    def cell(key: str, unit: str, rounds: list[Figures]) -> str:
        factor, power = UNITS[unit]
        text = f"{short(factor * median(figures[key] for figures in rounds) ** power)} {unit}"
        scores = [figures[f"{key}/mrr"] for figures in rounds if f"{key}/mrr" in figures]
        return f"{text}, MRR {median(scores):.3f}" if scores else text

    lines = [
        f"{description}.",
        "",
        "| Work | paramserve | Beside | | Our speed | Its range |",
        "|---" * 6 + "|",
    ]
    for row, rounds in results:
        ours, theirs = (cell(key, row.unit, rounds) for key in (row.ours, row.theirs))
        ratios = speedups(row, rounds)
        spread = f"{short(ratios[0])} to {short(ratios[-1])} in {len(ratios)} rounds"
        if len(ratios) == 1:
            spread = "one round"
        lines.append(
            f"| {row.work} | {ours} | {row.beside} | {theirs} | {short(median(ratios))} × | {spread} |"
        )
    return "\n".join(lines) + "\n"


def plot(results: Results, path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7.5, 0.8 + 0.22 * len(results)), layout="constrained")
    for place, (row, rounds) in enumerate(results):
        ratios = speedups(row, rounds)
        middle = median(ratios)
        axes.barh(place, middle - 1, left=1, color="#2a7ab0" if middle >= 1 else "#d9822b")
        axes.plot([ratios[0], ratios[-1]], [place, place], color="black", linewidth=1)
    axes.set_yticks(range(len(results)), [f"{row.work} · {row.beside}" for row, _ in results])
    axes.set(
        xscale="log", xlabel="Our speed, as a multiple of the other's", ylim=(len(results), -1)
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="x", alpha=0.4)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
