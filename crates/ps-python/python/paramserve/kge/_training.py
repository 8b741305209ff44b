"""Trains a model, with progress and Ctrl-C."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from .. import _native
from .._base.errors import failure
from ._inputs import NODE, TRIPLE, Table, command
from ._model import GraphWarning, Model


def train(
    triples: Table | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    target: str | Sequence[str] | None = None,
    nodes: Table | None = None,
    refit: bool = False,
    ensemble: int | None = None,
    start_from: Model | str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | Callable[[str], object] = True,
    **flags: Any,
) -> Model:
    """Trains a model as `paramserve train` does, saves it with its report, and returns it.

    Ctrl-C saves a checkpoint and raises `KeyboardInterrupt`. To go on, make the same call with
    `resume=True`.

    Args:
        triples: The graph. A row that is a tuple has the head, the relation, the tail, and
            optionally whether the triple is true. Only `resume` can do without it.
        out: The model's folder. The default is a new folder under `runs`.
        target: The relations to validate, test and calibrate on.
        nodes: The entities' ids, display names and types.
        refit: Trains again on all triples, after the model has been scored.
        ensemble: The number of models to average. The default is as many as are cheap.
        start_from: A model to go on from, which is the command's `--from`.
        resume: Goes on with the run in `out`.
        progress: Whether to print progress to standard error, or a function that takes each line.
        **flags: Any other flag of the command, such as `epochs=20`, `seed=1`, `device="gpu"`,
            `columns=["drug", "action", "gene"]` or `false_if={"label": 0}`.
    """
    if triples is None and not resume:
        raise failure("invalid", "train needs triples, unless it resumes a run")
    if "server" in flags:
        raise failure("invalid", "to train on a remote server, use the paramserve command")
    with command() as own:
        earlier = start_from.folder if isinstance(start_from, Model) else start_from
        own.add(out=out, target=target, nodes=own.file("nodes", nodes, NODE), refit=refit)
        own.add(ensemble=ensemble, resume=resume, **{"from": earlier}, **flags)
        data = own.file("triples", triples, TRIPLE)

        def report(line: str) -> None:
            if line.startswith("warning: "):
                warnings.warn(
                    own.reword(line.removeprefix("warning: ")), GraphWarning, stacklevel=3
                )
            elif callable(progress):
                progress(own.reword(line))
            elif progress:
                print(own.reword(line), file=sys.stderr, flush=True)

        run = _native.KgeRun([*own.words, *([] if data is None else ["--", data])])
        try:
            results = json.loads(run.wait(report))
        except BaseException as error:
            if outcome := run.interrupt():
                error.add_note(outcome)
            raise
    results["warnings"] = [own.reword(warning) for warning in results["warnings"]]
    return Model(results["out"], results)
