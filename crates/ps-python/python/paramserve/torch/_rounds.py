"""Federated and DiLoCo training, around any local optimizer."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from .. import SGD, Client, InvalidArgument, NotMember, Optimizer, StaleUpdate, Update
from ._mirror import Mirrors
from ._tensors import to_numpy


class RoundResult(NamedTuple):
    """The round that an update was for, the nodes that it merged, and whether this one was among them.

    A node whose update came too late, or was not drawn, is not told the participants.
    """

    round: int
    participants: list[str]
    accepted: bool


class Rounds:
    """Merges `model` with other sites' on a server with `consistency="rounds"`.

    It loads the global model at once, and again in each `sync`. Train in between as you like.

    Args:
        outer: Steps the global model with the merged change as its gradient, such as DiLoCo's
            `paramserve.SGD(lr=0.7, momentum=0.9, nesterov=True)`. Default: the server's, or none.
        compression: As for `paramserve.connect`. What a round's update lacks goes with the next.
        timeout: The seconds to wait for the other sites. Default: the client's.
        prefix: Goes before the names of the tables.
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
        """Sends what training has changed, waits for the round to close, and loads the new model.

        `weight` is this site's share, such as the examples that it has seen.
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
            # From what the site really loaded, so that rounding to bfloat16 is no gradient.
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
        """Yields each round that draws this site, with its model loaded, until the server's last."""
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
