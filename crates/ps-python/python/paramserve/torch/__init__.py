"""PyTorch on a parameter server.

- `Optimizer` takes the place of a `torch.optim` optimizer, and of `DistributedDataParallel`.
- `Embedding`, `EmbeddingBag` and `EmbeddingBagCollection` keep their rows on the server.
- `Rounds` merges models that train with a local optimizer, as in federated learning and DiLoCo.
- `connect` starts or finds the server under `torchrun`, or of a process group.
"""

from ._embeddings import (
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    Jagged,
    exclude_from_ddp,
    fetch,
)
from ._launch import connect
from ._mirror import load
from ._optimizer import Optimizer
from ._rounds import RoundResult, Rounds, create

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "Jagged",
    "Optimizer",
    "RoundResult",
    "Rounds",
    "connect",
    "create",
    "exclude_from_ddp",
    "fetch",
    "load",
]
