"""Defines the request and response types of `Client.start_pull` and `Client.start_push`."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base.arrays import Array, from_output
from ._base.errors import Error, InvalidArgument


class Version(int):
    """The number of times a table has changed.

    `servers` holds each server's `(epoch, count)`. A plain `int` passed as a version is taken as a
    count in the current epoch.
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
    """One table's part of a pull: a whole tensor, or the rows of `keys`.

    The values are written into `out` if given. With `lookup`, `Weights.found` reports which rows
    are stored. A replica holds the read until the table has reached the version `at_least`.
    With `rounded`, a dense table's weights are rounded by at most 1/64 of their neighbors' mean
    magnitude, and only their compressed change since the last such read crosses the network.
    """

    table: str
    keys: ArrayLike | None = None
    _: KW_ONLY
    out: Array | None = None
    lookup: bool = False
    rounded: bool = False
    at_least: int | None = None


@dataclass(slots=True)
class Update:
    """One table's part of a push: a gradient computed from the weights of `version`.

    For a row table, `values` has one row per key. `lr`, `momentum` (beta1 for Adam) and
    `weight_decay` override the optimizer's options for this step.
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
    """The result of one `Read`.

    `found` marks the stored rows, if the read had `lookup` set. `diverged` is true if a step would
    have made some of the table's weights non-finite.
    """

    values: Array
    version: Version
    found: NDArray[np.bool_] | None
    diverged: bool


class _Answer(NamedTuple):
    step: int
    versions: list[Version]
    weights: list[Weights]
    participants: list[str]


class Answer(_Answer):
    """The result of a pull or a push.

    `step` is the step that the weights are for. `versions` has an entry for each update, and
    `weights` for each read. In rounds mode, `participants` names the workers that were merged.
    """

    metrics: Mapping[str, float] = MappingProxyType({})
    """In rounds mode, the weighted means of the participants' metrics. It is not one of the items."""


class Ticket:
    """A request in flight. Do not use its arrays until `wait` has returned or raised.

    If the ticket is dropped earlier, the request continues with copies of the arrays.
    """

    def __init__(
        self,
        ticket: _native.Ticket,
        reads: Sequence[Read],
        outs: Sequence[Array],
        on_error: Callable[[], object],
    ) -> None:
        """@private `outs` has each read's output array. `on_error` clears the client's catalog."""
        self._ticket, self._reads, self._outs, self._on_error = ticket, reads, outs, on_error
        self._answer: Answer | None = None
        self._error: Error | None = None

    def is_ready(self) -> bool:
        """Returns whether `wait` would return or raise at once."""
        return self._ticket.is_ready()

    def wait(self) -> Answer:
        """Waits for the request to finish, and returns its result.

        After Ctrl-C the request continues with copies of its arrays, and you can call `wait` again.
        """
        if self._answer is None and self._error is not None:
            raise copy.copy(self._error)
        if self._answer is None:
            try:
                self._answer = self._receive()
            except Error as error:
                # A copy has no traceback, which would keep this ticket and its arrays alive.
                self._error = copy.copy(error)
                if isinstance(error, InvalidArgument):
                    self._on_error()
                raise
        return self._answer

    def _receive(self) -> Answer:
        step, versions, participants, metrics, answers = self._ticket.wait()
        weights = []
        for read, values, (output, stamps, found, diverged) in zip(
            self._reads, self._outs, answers, strict=True
        ):
            if output is not None:
                values = self._place(read, values, from_output(output))
            if read.lookup:
                found = (np.zeros(0, bool) if found is None else found).reshape(values.shape[:-1])
            weights.append(Weights(values, Version(stamps), found, diverged))
        answer = Answer(step, list(map(Version, versions)), weights, participants)
        if metrics is not None:
            answer.metrics = metrics
        return answer

    def _place(self, read: Read, out: Array, answer: Array) -> Array:
        """Copies a result that was not written in place into `out`.

        The result may no longer fit, because another client may have replaced the table.
        """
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
