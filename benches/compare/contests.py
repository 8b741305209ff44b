"""What is compared with what. Each contest runs both sides back to back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from .probes import BAG_SIZES, WIRE_CALLS
from .runner import FBGEMM_PYTHON, Build, Figures, probe

MODELS = ("ComplEx", "DistMult", "TransE", "RotatE")
OPTIMIZERS = ("sgd", "adagrad", "adam", "adamw", "rmsprop", "ftrl")
ROW_OPTIMIZERS = ("adagrad", "adam")

SAME_STEPS = "--batch-size 1000 --lr 0.1 --regularization 0.05 --relation-weight 0"
AS_PYTORCH = f"{SAME_STEPS} --dim 200 --negatives 1000 --epochs 2"
#: Chosen on the validation split. Four epochs only just reach the goal, and runs vary.
TO_GOAL = "--dim 400 --negatives 500 --batch-size 500 --epochs 5"
#: Each triple is also asked backwards here, so this makes twice as many steps as PyKEEN.
AS_PYKEEN = "--dim 128 --negatives 32 --batch-size 1024 --epochs 3"
GOAL = 0.33


@dataclass(frozen=True)
class Row:
    """Two figures, each in seconds for the same work."""

    work: str
    ours: str
    beside: str
    theirs: str
    unit: str = "ms"


@dataclass(frozen=True)
class Contest:
    measure: Callable[[Build, Path], Figures]
    rows: list[Row]
    needs_graph: bool = False


def dense(build: Build, _: Path) -> Figures:
    return (
        build.bench("kernels", r"2\^26", per_byte=True)
        | probe("torch_dense")
        | build.bench("push_pull", r"push/2\^24")
    )


def small(build: Build, _: Path) -> Figures:
    return build.bench("push_pull", r"push_pull/2\^8|relay")


def rows(build: Build, _: Path) -> Figures:
    figures = build.bench("rows", "uniform") | probe("torch_rows") | probe("python_rows")
    huge = probe("torch_rows", THP_MEM_ALLOC_ENABLE="1")
    return figures | {f"huge {name}": seconds for name, seconds in huge.items()}


def recommender(_build: Build, _: Path) -> Figures:
    return (
        probe("recommender", "fbgemm", python=FBGEMM_PYTHON)
        | probe("recommender", "local")
        | probe("recommender", "remote")
        | probe("recommender", "torch")
    )


def wire(_build: Build, _: Path) -> Figures:
    return (
        probe("echo")
        | probe("python_wire", PARAMSERVE_SHARED_MEMORY="0")
        | probe("torch_rpc", "tcp")
        | probe("python_wire")
        | probe("torch_rpc", "shm")
        | probe("ray_actor")
    )


def require_equal_quality(figures: Figures) -> Figures:
    if figures["epoch/mrr"] < figures["torch epoch/mrr"] - 0.005:
        raise SystemExit(f"as many epochs reached a lower MRR than PyTorch's: {figures}")
    return figures


def quality(build: Build, graph: Path) -> Figures:
    def train(flags: str, cores: int = 2) -> tuple[float, float, float]:
        run, _ = build.train(graph, flags, cores)
        return run["train_seconds"], run["epochs"], run["test"]["mrr"]

    figures = probe("sgemm")
    seconds, epochs, figures["epoch/mrr"] = train(AS_PYTORCH)
    figures["epoch"], figures["one core"] = seconds / epochs, train(AS_PYTORCH, 1)[0] / epochs
    # Three products of 1,000 negatives and 200 floats, for each triple and its reciprocal.
    triples = len((graph / "train.txt").read_text().splitlines())
    figures["flop"] = figures["epoch"] / (3 * 2 * 1000 * 200 * 2 * triples)
    figures = require_equal_quality(figures | probe("torch_complex", graph))
    figures["goal"], _, figures["goal/mrr"] = train(TO_GOAL)
    if figures["goal/mrr"] < GOAL:
        raise SystemExit(f"paramserve reached an MRR of {figures['goal/mrr']}, short of {GOAL}")
    return figures


def rates(build: Build, graph: Path) -> Figures:
    figures, ranked = {}, len((graph / "test.txt").read_text().splitlines())
    for model in MODELS:
        with TemporaryDirectory() as out:
            run, _ = build.command(
                "train", graph, "--out", out, "--model", model, *AS_PYKEEN.split()
            )
            figures[f"train/{model}"] = 1 / run["triples_per_second"]
            figures[f"rank/{model}"] = build.command("evaluate", out)[1] / ranked
    return figures | probe("pykeen_rates", graph)


CONTESTS = {
    "quality": Contest(
        quality,
        [
            Row("A ComplEx epoch", "epoch", "PyTorch loop", "torch epoch", "s"),
            Row("Its arithmetic", "flop", "Matrix products", "sgemm", "GFLOP/s"),
            Row("The epoch on 2 cores", "epoch", "Itself on 1", "one core", "s"),
            Row(f"Training to MRR {GOAL}", "goal", "PyTorch loop", "torch goal", "s"),
        ],
        needs_graph=True,
    ),
    "rates": Contest(
        rates,
        [
            Row(f"{work} {model}", f"{key}/{model}", "PyKEEN", f"pykeen {key}/{model}", "triples/s")
            for work, key in (("Training", "train"), ("Ranking", "rank"))
            for model in MODELS
        ],
        needs_graph=True,
    ),
    "recommender": Contest(
        recommender,
        [
            Row(
                f"Recommender step, bags of {bag}{where}",
                f"step {ours}/{bag}",
                peer,
                f"step {key}/{bag}",
            )
            for ours, where in (("local", ""), ("remote", ", server apart"))
            for bag in BAG_SIZES
            for peer, key in (("FBGEMM", "fbgemm"), ("PyTorch", "torch"))
        ],
    ),
    "rows": Contest(
        rows,
        [
            Row(f"Rows from {language}, {name}", ours.format(name), "PyTorch", f"torch rows/{name}")
            for language, ours in (("Rust", "rows/{}/uniform"), ("Python", "python rows/{}"))
            for name in ROW_OPTIMIZERS
        ]
        + [
            Row(
                "Rows from Rust, adagrad",
                "rows/adagrad/uniform",
                "PyTorch with huge pages",
                "huge torch rows/adagrad",
            )
        ],
    ),
    "dense": Contest(
        dense,
        [
            *(
                Row(
                    f"Kernel of 2^26, {name}",
                    f"kernel/{name}/2^26/2 threads",
                    "axpy",
                    "axpy/2",
                    "GB/s",
                )
                for name in OPTIMIZERS
            ),
            Row(
                "The same for adam, 1 thread",
                "kernel/adam/2^26/1 threads",
                "axpy",
                "axpy/1",
                "GB/s",
            ),
            Row("A whole Adam push of 2^24", "dense adam/push/2^24", "Fused Adam", "fused adam"),
        ],
    ),
    "small": Contest(
        small,
        [
            Row(
                "In-process push_pull of 2^8",
                "dense adam/push_pull/2^8",
                "Empty relay",
                "relay/two threads",
                "µs",
            )
        ],
    ),
    "wire": Contest(
        wire,
        [
            Row(f"push_pull of 2^{power} {route}", f"python {way}/{power}", peer, f"{key}/{power}")
            for way, route, peers in (
                ("shm", "on one host", {"PyTorch RPC": "rpc shm", "Ray actor": "ray"}),
                ("tcp", "over TCP", {"PyTorch RPC": "rpc tcp", "TCP echo": "echo"}),
            )
            for power in WIRE_CALLS
            for peer, key in peers.items()
        ],
    ),
}
