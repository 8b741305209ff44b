"""The parts of a request for several tables, and of its answer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base.arrays import Array, from_output
from ._base.errors import InvalidArgument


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

    def __init__(
        self,
        ticket: _native.Ticket,
        reads: Sequence[Read],
        outs: Sequence[Array],
        on_error: Callable[[], object],
    ) -> None:
        """@private `outs` has each read's array. `on_error` has the client forget the forms of the tables."""
        self._ticket, self._reads, self._outs, self._on_error = ticket, reads, outs, on_error
        self._answer: Answer | None = None

    def wait(self) -> Answer:
        """Waits for the answer. After Ctrl-C the request goes on with copies, and can be waited for again."""
        if self._answer is None:
            try:
                self._answer = self._receive()
            except InvalidArgument:
                self._on_error()
                raise
        return self._answer

    def _receive(self) -> Answer:
        step, versions, participants, answers = self._ticket.wait()
        weights = []
        for read, values, (output, stamps, found, diverged) in zip(
            self._reads, self._outs, answers, strict=True
        ):
            if output is not None:
                values = self._place(read, values, from_output(output))
            if read.lookup:
                found = (np.zeros(0, bool) if found is None else found).reshape(values.shape[:-1])
            weights.append(Weights(values, Version(stamps), found, diverged))
        return Answer(step, list(map(Version, versions)), weights, participants)

    def _place(self, read: Read, out: Array, answer: Array) -> Array:
        """Copies an answer that did not arrive in `out`. Another client may have replaced its table."""
        if read.keys is not None:
            answer = answer.reshape(*out.shape[:-1], answer.shape[-1])
        if (answer.shape, answer.dtype) == (out.shape, out.dtype):
            out[...] = answer
            return out
        if read.out is not None:
            raise InvalidArgument(
                f'table "{read.table}" is now {answer.dtype} {answer.shape}, which does not fit out'
            )
        self._on_error()
        return answer

    def __repr__(self) -> str:
        return f"<paramserve.Ticket, {'answered' if self._answer else 'not waited for'}>"
