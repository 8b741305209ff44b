"""Unscales gradients for `GradScaler`, for optimizers that it must call even on a skipped step."""

from collections.abc import Sequence

import torch
from torch import Tensor, distributed

from .. import InvalidArgument


def unscale(optimizer: torch.optim.Optimizer, local: Sequence[Tensor] | None) -> bool:
    """Unscales the gradients unless `unscale_` already did. Returns whether to take the step.

    `local` holds the dense parameters if another optimizer trains them, and is otherwise None.
    """
    found, scale = getattr(optimizer, "found_inf", None), getattr(optimizer, "grad_scale", None)
    if found is None:
        return True
    is_finite = not found
    if local and distributed.is_available() and distributed.is_initialized():
        is_finite = _is_finite_on_all_ranks(is_finite, local)
    if is_finite and scale is not None:
        for group in optimizer.param_groups:
            for gradient in (one.grad for one in group["params"] if one.grad is not None):
                gradient.div_(scale.to(gradient.device))
    return is_finite


def _is_finite_on_all_ranks(is_finite: bool, local: Sequence[Tensor]) -> bool:
    """Returns whether the gradients are finite on every rank.

    DDP spreads an overflow in dense gradients to all ranks, but row gradients are local to a rank.
    """
    count = torch.tensor([int(is_finite)], device=local[0].device)
    distributed.all_reduce(count)
    if count.item() in (0, distributed.get_world_size()):
        return is_finite
    if all(one.grad is None or one.grad.isfinite().all() for one in local):
        raise InvalidArgument(
            "the gradients of an embedding have overflowed on some ranks only, so their GradScalers would drift apart; use bfloat16, or a lower init_scale and a longer growth_interval"
        )
    return False
