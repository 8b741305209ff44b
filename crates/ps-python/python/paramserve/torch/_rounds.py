"""Federated and DiLoCo training with any local optimizer."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from torch import nn

from .. import SGD, Client, Error, InvalidArgument, NotMember, Optimizer, StaleUpdate, Update
from ._mirror import Mirror, Mirrors
from ._tensors import to_numpy


class _RoundResult(NamedTuple):
    round: int
    participants: list[str]
    accepted: bool


class RoundResult(_RoundResult):
    """The outcome of `Rounds.sync`.

    `round` is the round that the update was for, `participants` names the merged sites, and
    `accepted` says whether this site was among them. If the update was late or the site was not
    selected, `participants` is empty.
    """

    metrics: Mapping[str, float] = MappingProxyType({})
    """The weighted means of the participants' metrics. It is not one of the three items."""


def create(
    model: nn.Module, client: Client, *, outer: Optimizer | None = None, prefix: str = ""
) -> None:
    """Creates the tables of `model` for rounds, buffers included, unless they exist.

    A site's token cannot create tables, so the operator calls this first, as a guest with the
    server's token. `outer` and `prefix` are as for `Rounds`.
    """
    mirrors = Mirrors(model, client, prefix)
    _join(mirrors, client, outer, prefix)
    for buffer in mirrors.buffers:
        buffer.create_table(client)


def _join(mirrors: Mirrors, client: Client, outer: Optimizer | None, prefix: str) -> list[Mirror]:
    """Gives each trainable parameter its table, and raises if the server holds another model."""
    if any(module.rows.requires_grad for module in mirrors.embeddings):
        raise InvalidArgument(
            "a site trains alone between rounds, so it needs nn.Embedding, not rows on the server"
        )
    trained = [mirror for tensor, mirror in mirrors.parameters.items() if tensor.requires_grad]
    # Models mostly differ in their last layers. With the last table created first, a smaller model
    # does not pass for this one half made by another site.
    order = trained[-1:] + trained[:-1]
    exists = [mirror.table in mirrors.found for mirror in order]
    differs = "all sites must have the same model, but the server's"
    if foreign := mirrors.foreign(mirrors.found, prefix):
        raise InvalidArgument(f"{differs} has {foreign[0]!r}, which this site's lacks")
    # A site that has unfrozen some parameters adds their tables.
    if exists != sorted(exists, reverse=True) and not mirrors.has_had_an_optimizer():
        raise InvalidArgument(f"{differs} lacks {order[exists.index(False)].table!r}")
    for mirror, is_found in zip(order, exists, strict=True):
        own = tuple(mirror.tensor.shape)
        if is_found and (shape := client._catalog.form(mirror.table, False).shape) != own:
            raise InvalidArgument(
                f"{differs} {mirror.table!r} has the shape {shape}, and this site's {own}"
            )
        mirror.create(client, outer or (None if is_found else SGD(lr=1.0)))
    if not all(exists) and (foreign := mirrors.foreign(client._tables(), prefix)):
        raise InvalidArgument(f"{differs} has {foreign[0]!r}, which this site's lacks")
    return trained


class Rounds:
    """Merges `model` with other sites' models on a server with `consistency="rounds"`.

    The global model is loaded at construction and after each `sync`. In between, train with any
    local optimizer.

    Args:
        outer: The outer optimizer, which updates the global model using the merged change as its
            gradient. DiLoCo uses `paramserve.SGD(lr=0.7, momentum=0.9, nesterov=True)`. Default:
            the server's outer optimizer, if any.
        compression: As in `paramserve.connect`. The compression error of one round's update is
            added to the next. The site then also loads large parameters rounded, and downloads
            only their change. `paramserve.torch.load` gives the exact model.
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
        self._trained = _join(self._mirrors, self._client, outer, prefix)
        for mirror in self._trained:
            # The gains of a wide norm differ from 1 by less than rounding would keep.
            size = mirror.tensor.numel() if mirror.tensor.dim() > 1 else 0
            mirror.is_rounded = self._client._native.reads_rounded(size)
        self._mirrors.attach(self._mirrors.buffers)
        self._begin(self._mirrors.pull().step)

    def sync(self, weight: float = 1.0, metrics: Mapping[str, float] | None = None) -> RoundResult:
        """Sends the local model's changes, waits for the round to end, and loads the new model.

        `weight` is this site's weight in the merge, such as its number of training examples. With 0
        the site sits the round out, and sends nothing. `metrics` are figures of its training, such
        as a loss. If the update is refused or fails, `model` goes back to the global model.
        """
        number, updates = self.round, []
        for tensor, mirror in self._mirrors.parameters.items():
            if tensor.requires_grad and mirror.loaded is None:
                raise InvalidArgument(
                    f"{mirror.table!r} was frozen when this Rounds was made; make a new one before training it"
                )
        for mirror in self._trained if weight else ():
            mirror.check_still_its_own()
            assert mirror.loaded is not None and mirror.version is not None
            # Subtract from the values as loaded, so that bfloat16 rounding is not sent as a change.
            updates.append(
                Update(
                    mirror.table, to_numpy(mirror.loaded) - to_numpy(mirror.tensor), mirror.version
                )
            )
        if not weight:
            self._discard_changes()
        try:
            answer = self._mirrors.push(
                updates,
                weight=weight,
                step=number,
                compute_time=time.monotonic() - self._started,
                metrics=metrics if weight else None,
            )
        except (StaleUpdate, NotMember) as error:
            self._discard_changes()
            self._rejoin_after(error)
            self._begin(self._mirrors.pull().step)
            return RoundResult(number, [], accepted=False)
        except Error as error:
            self._discard_changes()
            with contextlib.suppress(Error):
                if isinstance(error, InvalidArgument):
                    # The round goes on without this site. Training before it ends would waste the next.
                    self._client._native.lease_round()
                if error.kind not in ("unreachable", "unknown"):
                    self._begin(self._mirrors.pull().step)
            raise
        self._begin(answer.step)
        result = RoundResult(number, answer.participants, accepted=bool(weight))
        result.metrics = answer.metrics
        return result

    def evaluate(self, metrics: Mapping[str, float], weight: float = 1.0) -> None:
        """Reports what this site has measured of the global model that the last round has made.

        Call it after `sync`, or after the loop over rounds, and before training again. `weight` is
        this site's weight in the means, such as its number of test examples.
        """
        self._client.evaluate(metrics, weight=weight, step=self.round)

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

    def _discard_changes(self) -> None:
        """Puts back the global model as it was last loaded, which needs no server."""
        for mirror in (*self._trained, *self._mirrors.buffers):
            if mirror.loaded is not None and mirror.loaded.shape == mirror.tensor.shape:
                mirror.tensor.detach().copy_(mirror.loaded)

    def _rejoin_after(self, error: StaleUpdate | NotMember) -> None:
        if error.kind == "evicted":
            self._client._native.join_after_eviction()
        elif isinstance(error, NotMember):
            raise error
