"""The rate of large matrix products, which bounds that of training a graph."""

import os

# A host may have pinned OpenBLAS to the kernel of an older CPU.
for variable in [name for name in os.environ if name.startswith("OPENBLAS_")]:
    del os.environ[variable]

import numpy as np

from . import emit, seconds_for

SIDE = 2048
square, product = np.random.default_rng(0).random((2, SIDE, SIDE), np.float32)
other = square.T.copy()
emit("sgemm", seconds_for(lambda: np.dot(square, other, product), 15) / (2 * SIDE**3))
