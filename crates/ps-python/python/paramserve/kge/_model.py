"""Asks a trained model for predictions and scores."""

import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from .. import _native
from ._inputs import TRIPLE, Command, Table, command

Columns: TypeAlias = dict[str, list[Any]]
"""A list of values for each column, as `pandas.DataFrame` takes them. A missing value is `None`."""

_TRIPLE = ("head", "head_name", "relation", "tail", "tail_name", "score", "probability")
_KNOWN = ("spread", "known", "split", "known_false")


class GraphWarning(UserWarning):
    """An answer leaves something out, or a part of the input could not be used."""

    __module__ = "paramserve.kge"


class Model:
    """A trained model with its graph. `train` and `load` return one.

    Entities are given by their ids or their display names. Further keyword arguments of a method
    are the flags of the command of the same name, such as `columns=` or `encoding=`.
    """

    __module__ = "paramserve.kge"

    folder: Path
    """The folder that holds the model and its `report.html`."""
    results: dict[str, Any] | None
    """What `train --json` prints, if `train` has returned this model."""

    def __init__(
        self, folder: str | os.PathLike[str], results: dict[str, Any] | None = None
    ) -> None:
        self.folder, self.results = Path(folder).absolute(), results
        self._native = _native.KgeModel(self.folder)

    def __repr__(self) -> str:
        return f"paramserve.kge.load({str(self.folder)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.folder, self.results)

    @property
    def probabilities(self) -> dict[str, Any] | None:
        """What the probabilities were calibrated against, and the `true_share` that they assume."""
        calibration: dict[str, Any] | None = json.loads(self._native.probabilities())
        return calibration

    def predict(
        self,
        *,
        head: str | int | None = None,
        relation: str | int | None = None,
        tail: str | int | None = None,
        queries: Table | None = None,
        top: int = 10,
        novel: bool = False,
        candidates: Table | None = None,
        all_types: bool = False,
        **flags: Any,
    ) -> Columns:
        """Ranks whichever of `head`, `relation` and `tail` is left out.

        With only `relation`, it lists that relation's best new pairs.

        Args:
            queries: Many questions at once, as triples whose head or tail is `None` or "?".
            top: The number of results for each question.
            novel: Leaves out the triples that the graph already has.
            candidates: The entities to rank, instead of all those of a matching type.
            all_types: Ranks the candidates of every type.
        """
        with command() as own:
            own.add(head=head, relation=relation, tail=tail, top=top, novel=novel, **flags)
            own.add(queries=own.file("queries", queries, TRIPLE), all_types=all_types)
            own.add(candidates=own.file("candidates", candidates, ("id",)))
            rows = self._ask(own, "predict")["predictions"]
        return _columns(rows, ("query", "rank", *_TRIPLE, "agreement", *_KNOWN))

    def score(self, triples: Table, **flags: Any) -> Columns:
        """Gives each triple its score, probability and rank, in order.

        A row with an unknown name has `None` for those, and its `problem` says why.
        """
        with command() as own:
            own.add(**flags)
            rows = self._ask(own, "score", own.file("triples", triples, TRIPLE))["triples"]
        return _columns(rows, (*_TRIPLE, "rank", "head_rank", *_KNOWN, "problem"))

    def similar(
        self,
        entity: str | int,
        *,
        top: int = 10,
        candidates: Table | None = None,
        all_types: bool = False,
        **flags: Any,
    ) -> Columns:
        """Lists the entities whose embeddings are nearest to that of `entity`."""
        with command() as own:
            own.add(top=top, candidates=own.file("candidates", candidates, ("id",)))
            own.add(all_types=all_types, **flags)
            rows = self._ask(own, "similar", str(entity))["neighbours"]
        return _columns(rows, ("rank", "entity", "name", "type", "score"))

    def evaluate(self, triples: Table | None = None, **flags: Any) -> dict[str, Any]:
        """Returns `mrr`, `hits_at_10` and the other scores on `triples`, or on the test split.

        If some triples are marked as false, `classification` has `accuracy`, `auc` and
        `calibration_error`.
        """
        with command() as own:
            own.add(**flags)
            scores: dict[str, Any] = self._ask(
                own, "evaluate", own.file("triples", triples, TRIPLE)
            )["test"]
        return scores

    def _ask(self, own: Command, name: str, argument: str | None = None) -> Any:
        arguments = [] if argument is None else [argument]
        results, notes = self._native.ask(name, [*own.words, "--", str(self.folder), *arguments])
        for note in notes:
            message = own.reword(note.removeprefix("warning: ").removeprefix("note: "))
            warnings.warn(message, GraphWarning, stacklevel=3)
        return json.loads(results)


def load(folder: str | os.PathLike[str]) -> Model:
    """Loads the model that `train` or `paramserve train` has saved in `folder`."""
    return Model(folder)


def _columns(rows: list[dict[str, Any]], titles: Sequence[str]) -> Columns:
    return {title: [row[title] for row in rows] for title in titles}
