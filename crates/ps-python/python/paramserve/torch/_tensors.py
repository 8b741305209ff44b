"""Converts PyTorch tensors to arrays for the server, and computes tensor checksums."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .. import InvalidArgument
from .._base.arrays import Array


def to_numpy(tensor: Tensor) -> Array:
    """Returns a tensor as a CPU array, without a copy if possible. Narrow floats become float32."""
    if tensor.layout != torch.strided:
        tensor = tensor.detach().to_dense()
    if tensor.dtype != (dtype := wide_dtype(tensor.dtype)):
        tensor = tensor.detach().to("cpu", dtype)
    return tensor.numpy(force=True)


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """Returns the dtype in which the server holds values of `dtype`."""
    return torch.float32 if dtype.is_floating_point and dtype != torch.float64 else dtype


def as_ids(ids: Tensor | Sequence[int]) -> Tensor:
    ids = torch.as_tensor(ids)
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise InvalidArgument(f"ids must be integers, got {ids.dtype}")
    return ids.to("cpu", torch.int64)


def device_checksums(tensors: Sequence[Tensor]) -> Iterator[int]:
    """Hashes each tensor's bit sum and version counter, for tensors that NumPy cannot view."""
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    sums = [one.detach().view(integers[one.element_size()]).sum() for one in tensors]
    # Reading all sums together synchronizes with the device only once.
    read = torch.stack([one.to(sums[0].device) for one in sums]).tolist() if sums else []
    return map(hash, zip([one._version for one in tensors], read, strict=True))
