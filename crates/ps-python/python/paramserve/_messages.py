"""The parts of a request for several tables, and of its answer."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import Array, from_output


class Version(int):
    """How many times a table has changed. Of several servers it is the lowest count.

    `servers` has each server's epoch and count. A plain `int` is a count of the current epoch.
    """

    servers: tuple[tuple[int | None, int], ...]

    def __new__(cls, servers: int | Iterable[tuple[int | None, int]]) -> Self:
        servers = ((None, int(servers)),) if isinstance(servers, int) else tuple(servers)
        version = super().__new__(cls, min([count for _, count in servers]))
        version.servers = servers
        return version

    def __reduce__(self) -> tuple[type[Self], tuple[object]]:
        return type(self), (self.servers,)

    def __repr__(self) -> str:
        return f"Version({self})"

    __str__ = int.__repr__


@dataclass(slots=True)
class Read:
    """One table's part of a pull: all of a tensor, or the rows of `keys`.

    The answer is written into `out`, if that is given. With `lookup` it says which rows are stored.
    """

    table: str
    keys: ArrayLike | None = None
    _: KW_ONLY
    out: Array | None = None
    lookup: bool = False


@dataclass(slots=True)
class Update:
    """One table's gradient, from the weights of `version`. A row table's has a row for each key.

    `lr`, `momentum` (Adam's first beta) and `weight_decay` replace the optimizer's for this step.
    """

    table: str
    values: ArrayLike
    version: int
    _: KW_ONLY
    keys: ArrayLike | None = None
    lr: float | None = None
    momentum: float | None = None
    weight_decay: float | None = None


class Weights(NamedTuple):
    """The answer to one `Read`. `diverged` says that the table has weights that a step could not keep finite."""

    values: Array
    version: Version
    found: NDArray[np.bool_] | None
    diverged: bool


class Answer(NamedTuple):
    """The step that the weights are for, an entry for each update and each read, and a round's nodes."""

    step: int
    versions: list[Version]
    weights: list[Weights]
    participants: list[str]


class Ticket:
    """A request in flight. Leave its arrays alone until `wait` has returned or raised.

    If the ticket is dropped sooner, the request goes on with copies of them.
    """

    def __init__(self, ticket: _native.Ticket, outs: Sequence[tuple[Array, bool]]) -> None:
        """@private `outs` has each read's array, and whether it is a look-up."""
        self._ticket, self._outs = ticket, outs
        self._answer: Answer | None = None

    def wait(self) -> Answer:
        """Waits for the answer. After Ctrl-C the request goes on with copies, and can be waited for again."""
        if self._answer is None:
            step, versions, participants, reads = self._ticket.wait()
            weights = []
            for (values, looks_up), (output, stamps, found, diverged) in zip(
                self._outs, reads, strict=True
            ):
                if output is not None:
                    values[...] = from_output(output).reshape(values.shape)
                if looks_up:
                    found = (np.zeros(0, bool) if found is None else found).reshape(
                        values.shape[:-1]
                    )
                weights.append(Weights(values, Version(stamps), found, diverged))
            self._answer = Answer(step, list(map(Version, versions)), weights, participants)
        return self._answer

    def __repr__(self) -> str:
        return f"<paramserve.Ticket, {'answered' if self._answer else 'not waited for'}>"
