"""Federated and DiLoCo training with any local optimizer."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from .. import SGD, Client, InvalidArgument, NotMember, Optimizer, StaleUpdate, Update
from ._mirror import Mirrors
from ._tensors import to_numpy


class RoundResult(NamedTuple):
    """The outcome of `Rounds.sync`.

    `round` is the round that the update was for, `participants` names the merged sites, and
    `accepted` says whether this site was among them. If the update was late or the site was not
    selected, `participants` is empty.
    """

    round: int
    participants: list[str]
    accepted: bool


class Rounds:
    """Merges `model` with other sites' models on a server with `consistency="rounds"`.

    The global model is loaded at construction and after each `sync`. In between, train with any
    local optimizer.

    Args:
        outer: The outer optimizer, which updates the global model using the merged change as its
            gradient. DiLoCo uses `paramserve.SGD(lr=0.7, momentum=0.9, nesterov=True)`. Default:
            the server's outer optimizer, if any.
        compression: As in `paramserve.connect`. The compression error of one round's update is
            added to the next.
        timeout: How long to wait for the other sites, in seconds. Default: the client's timeout.
        prefix: A prefix for the tables' names.
    """

    def __init__(
        self,
        model: nn.Module,
        client: Client,
        *,
        outer: Optimizer | None = None,
        compression: str | None = None,
        timeout: float | None = None,
        prefix: str = "",
    ) -> None:
        if not client.consistency.startswith("rounds"):
            raise InvalidArgument(
                f"Rounds needs a server with consistency='rounds', and this one is {client.consistency}"
            )
        self._client = client._variant(timeout, compression)
        self._mirrors = Mirrors(model, self._client, prefix)
        if any(module.rows.requires_grad for module in self._mirrors.embeddings):
            raise InvalidArgument(
                "a site trains alone between rounds, so it needs nn.Embedding, not rows on the server"
            )
        self._trained = [
            mirror for tensor, mirror in self._mirrors.parameters.items() if tensor.requires_grad
        ]
        for mirror in self._trained:
            mirror.create(self._client, outer or SGD(lr=1.0))
        self._mirrors.attach(self._mirrors.buffers)
        self._begin(self._mirrors.pull().step)

    def sync(self, weight: float = 1.0) -> RoundResult:
        """Sends the local model's changes, waits for the round to end, and loads the new model.

        `weight` is this site's weight in the merge, such as its number of training examples.
        """
        number, updates = self.round, []
        for tensor, mirror in self._mirrors.parameters.items():
            if tensor.requires_grad and mirror.loaded is None:
                raise InvalidArgument(
                    f"{mirror.table!r} was frozen when this Rounds was made; make a new one before training it"
                )
        for mirror in self._trained:
            mirror.check_still_its_own()
            assert mirror.loaded is not None and mirror.version is not None
            # Subtract from the values as loaded, so that bfloat16 rounding is not sent as a change.
            updates.append(
                Update(
                    mirror.table, to_numpy(mirror.loaded) - to_numpy(mirror.tensor), mirror.version
                )
            )
        try:
            answer = self._mirrors.push(
                updates, weight=weight, step=number, compute_time=time.monotonic() - self._started
            )
        except (StaleUpdate, NotMember) as error:
            self._rejoin_after(error)
            self._begin(self._mirrors.pull().step)
            return RoundResult(number, [], accepted=False)
        self._begin(answer.step)
        return RoundResult(number, answer.participants, accepted=True)

    def __iter__(self) -> Iterator[int]:
        """Yields the number of each round that this site is selected for, with its model loaded.

        The iteration ends after the server's last round.
        """
        goes_on = True
        while goes_on:
            try:
                goes_on, is_drawn = self._client._native.lease_round()
            except NotMember as error:
                self._rejoin_after(error)
                continue
            if not goes_on or (is_drawn and self._client.step != self.round):
                self._begin(self._mirrors.pull().step)
            if is_drawn:
                self._started = time.monotonic()
                yield self.round

    @property
    def round(self) -> int:
        """The round whose model is loaded, counted from 0."""
        return self._round

    def __repr__(self) -> str:
        return f"<paramserve.torch.Rounds, in round {self.round}>"

    def _begin(self, number: int) -> None:
        self._round, self._started = number, time.monotonic()
        for mirror in self._trained:
            mirror.remember()

    def _rejoin_after(self, error: StaleUpdate | NotMember) -> None:
        if error.kind == "evicted":
            self._client._native.join_after_eviction()
        elif isinstance(error, NotMember):
            raise error
