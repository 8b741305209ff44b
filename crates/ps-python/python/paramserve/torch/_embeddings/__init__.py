"""Embedding modules whose rows are stored on the server.

Every module is a list of features that `lookup` pools together. `inputs` reads their ids and bags,
`pulling` pulls or prefetches their distinct rows, and `on_host` or `on_device` pools those rows.
`modules` and `collection` hold the public classes.
"""

from .collection import EmbeddingBagCollection
from .inputs import Jagged
from .lookup import fetch
from .modules import Embedding, EmbeddingBag, exclude_from_ddp

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "Jagged",
    "exclude_from_ddp",
    "fetch",
]
