"""A parameter server: workers pull weights and push gradients, and the server applies them.

>>> import numpy as np, paramserve
>>> with paramserve.Server() as server:
...     client = server.connect()
...     version = client.create_dense("w", np.ones(2, np.float32), optimizer=paramserve.SGD(lr=0.5))
...     client.push_pull("w", [2.0, 4.0], version=version)
(array([ 0., -1.], dtype=float32), Version(1))

`paramserve.kge` trains knowledge-graph embeddings. `paramserve.torch` needs PyTorch, and
`paramserve.ray` needs Ray.
"""

from ._average import average
from ._base.errors import (
    ConnectionFailed,
    Error,
    InvalidArgument,
    NotMember,
    OutcomeUnknown,
    PullTimedOut,
    StaleUpdate,
    StateLost,
    TimedOut,
)
from ._base.optimizer import Optimizer
from ._client import Checkpoint, Client, Loaded, Role
from ._connect import connect
from ._messages import Answer, Read, Ticket, Update, Version, Weights
from ._native import __version__
from ._optimizers import FTRL, SGD, Adagrad, Adam, AdamW, RMSprop, RowwiseAdagrad
from ._rows import Init, Normal, Uniform
from ._server import Server, reshard
from ._settings import ServerSettings, TableOptions
from ._text_ids import hash_ids

__all__ = [
    "FTRL",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Answer",
    "Checkpoint",
    "Client",
    "ConnectionFailed",
    "Error",
    "Init",
    "InvalidArgument",
    "Loaded",
    "Normal",
    "NotMember",
    "Optimizer",
    "OutcomeUnknown",
    "PullTimedOut",
    "RMSprop",
    "Read",
    "Role",
    "RowwiseAdagrad",
    "Server",
    "ServerSettings",
    "StaleUpdate",
    "StateLost",
    "TableOptions",
    "Ticket",
    "TimedOut",
    "Uniform",
    "Update",
    "Version",
    "Weights",
    "__version__",
    "average",
    "connect",
    "hash_ids",
    "reshard",
]
