"""The contests of a machine with a GPU and many cores. They use all of its CPUs."""

from pathlib import Path

from .contests import AS_PYTORCH, SAME_STEPS, Contest, Row, require_equal_quality
from .runner import CORES, Build, Figures, probe

#: The default run on a GPU is sized to end within this time.
DEFAULT_SECONDS = 600


def epoch(build: Build, graph: Path, dim: int, negatives: int, epochs: int) -> Figures:
    """With `negatives` of 0, against all entities."""
    sizes = f"--dim {dim} --negatives {negatives or 'all'} --epochs {epochs}"
    run, _ = build.train(graph, f"{SAME_STEPS} {sizes} --device gpu", len(CORES))
    figures = {"epoch": run["train_seconds"] / epochs, "epoch/mrr": run["test"]["mrr"]}
    arguments = ("torch epoch", graph, dim, negatives, epochs)
    return figures | probe("torch_complex_gpu", *arguments, cores=len(CORES))


def default(build: Build, graph: Path) -> Figures:
    run, seconds = build.train(graph, "--device gpu", len(CORES))
    return {"run": seconds, "run/mrr": run["test"]["mrr"], "limit": DEFAULT_SECONDS}


def cores(build: Build, graph: Path) -> Figures:
    figures = {}
    for name, count in (("all", len(CORES)), ("one", 1)):
        run, _ = build.train(graph, AS_PYTORCH, count)
        figures[name] = run["train_seconds"] / run["epochs"]
        figures[f"{name}/mrr"] = run["test"]["mrr"]
    return figures


GPU_CONTESTS = {
    "usual": Contest(
        lambda build, graph: require_equal_quality(epoch(build, graph, 200, 1000, epochs=8)),
        [Row("An epoch: 200 floats, 1,000 negatives", "epoch", "PyTorch", "torch epoch", "s")],
        needs_graph=True,
    ),
    "wide": Contest(
        lambda build, graph: epoch(build, graph, dim=2000, negatives=0, epochs=4),
        [Row("An epoch: 2,000 floats, all negatives", "epoch", "PyTorch", "torch epoch", "s")],
        needs_graph=True,
    ),
    "default": Contest(
        default, [Row("The whole default run", "run", "Its limit", "limit", "s")], needs_graph=True
    ),
    "cores": Contest(
        cores,
        [Row("The CPU epoch on all cores", "all", "Itself on 1", "one", "s")],
        needs_graph=True,
    ),
}
