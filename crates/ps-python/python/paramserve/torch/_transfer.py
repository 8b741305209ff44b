"""Moves tensors between the host and a GPU in a few large copies, through reused pinned memory.

PyTorch's allocator recycles pinned buffers, and holds one back until the copies from it have ended.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from .._base.arrays import Array, empty
from ._tensors import to_numpy, wide_dtype

# A bucket's tensors are also joined on the device, so this bounds the memory that a copy adds.
_BUCKET_VALUES = 1 << 24


def is_on_host(tensor: Tensor) -> bool:
    """Returns whether the server can reach a tensor's memory without a copy over the bus."""
    return bool(tensor.is_cpu)


def host_buffer(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Returns an uninitialized host tensor for a copy to or from `device`."""
    if device.type == "cuda":
        return torch.empty(size, dtype=dtype, device="cpu", pin_memory=True)
    return torch.from_numpy(empty((size,), _numpy_dtype(dtype)))


class Upload:
    """A copy of a `host_buffer` to a device. On CUDA it runs beside the queued kernels."""

    def __init__(self, buffer: Tensor, device: torch.device) -> None:
        self._done = None
        if device.type == "cuda":
            with torch.cuda.stream(stream := _copy_stream(device)):
                self._tensor = buffer.to(device, non_blocking=True)
            self._done = stream.record_event()
        else:
            self._tensor = buffer.to(device)

    def result(self) -> Tensor:
        """Returns the copy. Kernels that are queued from now on wait for it; the host does not."""
        if self._done is not None:
            stream = torch.cuda.current_stream(self._tensor.device)
            stream.wait_event(self._done)
            self._tensor.record_stream(stream)
        return self._tensor


def download(tensors: Sequence[Tensor]) -> list[Array]:
    """Returns `to_numpy` of each tensor, with one copy for each bucket of a device's tensors."""
    arrays = {index: to_numpy(one) for index, one in enumerate(tensors) if is_on_host(one)}
    if len(arrays) < len(tensors):
        for bucket in _buckets(tensors):
            parts = [tensors[index].detach().to_dense().reshape(-1) for index in bucket.indices]
            joined = torch.cat(parts) if len(parts) > 1 else parts[0]
            # A copy that also converts would go through unpinned memory.
            bucket.buffer.copy_(joined.to(bucket.buffer.dtype))
            arrays.update(zip(bucket.indices, bucket.arrays(), strict=True))
    return [arrays[index] for index in range(len(tensors))]


class Staging:
    """Host arrays that receive new values for the device's tensors among `tensors`."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._buckets = list(_buckets(tensors))
        #: By index in `tensors`. A tensor on the host has no array.
        self.arrays = {
            index: array
            for bucket in self._buckets
            for index, array in zip(bucket.indices, bucket.arrays(), strict=True)
        }

    def upload(self) -> None:
        """Copies the arrays into their tensors."""
        for bucket in self._buckets:
            values = Upload(bucket.buffer, bucket.tensors[0].device).result()
            torch._foreach_copy_([one.detach() for one in bucket.tensors], bucket.split(values))


class _Bucket:
    """Tensors of one device and dtype, and one host buffer for all of their values."""

    def __init__(self, tensors: Sequence[Tensor], indices: list[int]) -> None:
        self.indices, self.tensors = indices, [tensors[index] for index in indices]
        first, size = self.tensors[0], sum(one.numel() for one in self.tensors)
        self.buffer = host_buffer(size, wide_dtype(first.dtype), first.device)

    def split(self, values: Tensor) -> list[Tensor]:
        parts = values.split_with_sizes([one.numel() for one in self.tensors])
        return [part.view(one.shape) for part, one in zip(parts, self.tensors, strict=True)]

    def arrays(self) -> list[Array]:
        return [part.numpy() for part in self.split(self.buffer)]


def _buckets(tensors: Sequence[Tensor]) -> Iterator[_Bucket]:
    alike = defaultdict(list)
    for index, tensor in enumerate(tensors):
        if not is_on_host(tensor):
            alike[tensor.device, tensor.dtype].append(index)
    for indices in alike.values():
        start, size = 0, 0
        for end, index in enumerate(indices):
            if end > start and size + tensors[index].numel() > _BUCKET_VALUES:
                yield _Bucket(tensors, indices[start:end])
                start, size = end, 0
            size += tensors[index].numel()
        yield _Bucket(tensors, indices[start:])


@functools.cache
def _numpy_dtype(dtype: torch.dtype) -> np.dtype[np.generic]:
    return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
