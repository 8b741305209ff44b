"""The forward pass and the prefetch that all embedding modules share."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ... import InvalidArgument
from .._transfer import is_on_host
from . import on_device, on_host
from .inputs import Bags, Inputs
from .pulling import Plan, Prefetches, Rows, start_pull


class LooksUp(nn.Module):
    """A module that pools bags of server-side rows for one or more features."""

    _prefetches: Prefetches

    def _plan(self) -> Plan:
        raise NotImplementedError

    def _bags_to_fetch(self, batch: Any) -> Sequence[Bags]:
        """Returns each feature's bags, given this module's entry in an argument of `fetch`."""
        raise NotImplementedError

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _pool(self, bags: Sequence[Bags]) -> Tensor:
        """Returns each sample's pooled rows for all features, side by side."""
        plan = self._plan()
        inputs = Inputs(plan.names, bags)
        rows = self._prefetches.rows_for(plan, inputs.ids)
        batch, like = rows.ids.batch(inputs.divisions), plan.owners[0].rows
        if is_on_host(like) and like.dtype == torch.float32 and not plan.takes_a_maximum:
            if not all(one is None or is_on_host(one) for one in inputs.weights):
                raise InvalidArgument("per-sample weights must be on their module's device")
            return on_host.pool(plan, rows, batch, inputs.weights)
        return on_device.pool(plan, rows, batch, inputs.weights, self._prefetches)


def fetch(batch: Mapping[Any, Bags | Mapping[str, Bags]], steps_ahead: int = 0) -> None:
    """Prefetches rows for several embeddings in one request, for their next forward passes.

    `batch` maps each `Embedding` or `EmbeddingBag` to its ids, and each `EmbeddingBagCollection` to
    the dictionary that it will be called with. With `steps_ahead=1` the rows are for the batch
    after the next `step()`, so they arrive while the current batch is computed. A sync server sends
    them when that step completes. Rows that were not prefetched are pulled on demand.
    """
    if not all(isinstance(module, LooksUp) for module in batch):
        raise InvalidArgument("fetch takes a dictionary from paramserve's embedding modules to ids")
    plans = {module: module._plan() for module in batch}
    clients = {plan.client for plan in plans.values()}
    if len(clients) != 1 or steps_ahead < 0:
        raise InvalidArgument("fetch needs embeddings of one client, and steps_ahead of at least 0")
    client, wanted = clients.pop(), {}
    for module, plan in plans.items():
        inputs = Inputs(plan.names, module._bags_to_fetch(batch[module]))
        wanted[module] = Rows(plan, plan.distinct(inputs.ids))
    step = client.step
    start_pull(client, list(wanted.values()), step + steps_ahead if steps_ahead else None)
    for module, rows in wanted.items():
        module._prefetches.add(rows, step + steps_ahead, step)
