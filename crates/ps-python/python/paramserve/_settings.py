"""The keywords of servers and row tables."""

# Written by scripts/api from the descriptions in the Rust source.

from typing import Literal, TypedDict

from ._base.arrays import StrPath
from ._base.optimizer import Optimizer


class ServerSettings(TypedDict, total=False):
    """The settings that `Server` takes as keywords. Durations are in seconds."""

    dir: StrPath | None
    """The folder to recover from, and to write the journal and checkpoints to. Default: none, so a
    crash loses everything."""

    shards: int | None
    """How many threads share each table. It never changes a result. Default: one for each core, up
    to 8, or one for a GPU."""

    journal: bool | None
    """Whether each change is synced to a journal before it is acknowledged or shown. Without a
    journal, a crash loses everything since the last checkpoint. Default: yes."""

    checkpoint_interval: float | None
    """How long after one checkpoint the next is taken, if anything has changed. Default: 300 s."""

    keep: int | None
    """How many checkpoints are kept, with the journal since the oldest. Default: 3."""

    journal_bytes: int | None
    """By how many bytes the journal may grow before that causes a checkpoint. Default: 1 GiB."""

    copy_bytes: int | None
    """The most bytes for copies of weights that change before a checkpoint has written them. Beyond
    that, pushes wait for the disk. Default: a sixth of the tables' memory, and at least 16 MiB."""

    consistency: str | None
    """How workers are synchronized. Default: async."""

    workers: int | None
    """How many workers the first sync step or round waits for. Required in sync mode and for
    rounds."""

    quorum: int | None
    """The number of pushes with which a sync step or a round may close. Default: a sync step needs
    all; a round needs 1, or a majority under a robust strategy."""

    grace: float | None
    """How long a sync step waits for the other pushes once it has its quorum. Default: 0."""

    rounds: int | None
    """How many rounds to run. Default: no end."""

    strategy: str | None
    """How a round's updates are merged: `mean`, `arithmetic`, `speed`, `momentum:B`, `ema:DECAY`,
    `median`, `trimmed-mean:TRIM`, `krum:FAULTY` or `multi-krum:FAULTY:KEEP`. Python takes the
    numbers in `strategy_options`. Default: mean."""

    outer: Optimizer | None
    """The outer optimizer, which takes each round's merged change as its gradient: `diloco`,
    `fedavgm:RATE:MOMENTUM`, `fedadam:RATE` or `fedadagrad:RATE`. Python takes any optimizer.
    Default: none."""

    max_change: float | None
    """The largest L2 norm of a node's change; a larger change is scaled down. Default: no limit."""

    deadline: float | None
    """The time from the start of a round after which the round closes as soon as it has its quorum.
    Default: the round waits for all nodes."""

    buffer: int | None
    """Merges each so many updates, however late they are, so that no node waits for the slowest.
    Late updates count less. Default: a round takes only its own updates."""

    sample: int | None
    """How many nodes are sampled for each round. Default: all."""

    seed: int | None
    """The random seed for sampling nodes. Default: 0."""

    lease: float | None
    """How long a worker may be silent before it is evicted. Default: 10 s."""

    max_staleness: int | None
    """Refuses a push if its table has had more than this many versions since the weights were
    pulled. Only for async and bounded mode. Default: no limit."""

    delay_compensation: float | None
    """Lowers the learning rate of stale pushes. A number `a` divides it by `1 + a * staleness`.
    Only for async and bounded mode. Default: none."""


class TableOptions(TypedDict, total=False):
    """The options that a row table takes as keywords."""

    expire_after: int | None
    """Deletes a row once the table has advanced this many versions since the row was last pushed or
    assigned. When memory is full and the server has no folder, the oldest of these rows leave
    early."""

    admit_after: int | None
    """Stores a row only at this push of its key, from 1 to 255. Earlier gradients are dropped, and
    until then the row reads as its initial value."""

    max_rows: int | None
    """The most rows that the table holds. Beyond that, rows are evicted."""

    evict: Literal["lru", "lfu"] | None
    """Which rows a table with `max_rows` evicts: the least recently pushed ("lru", the default), or
    the least frequently pushed ("lfu")."""

    dtype: Literal["float32", "bfloat16", "float16"] | None
    """The precision in which weights are stored: "float32" (the default), "bfloat16" or "float16".
    Rows travel as float32, and optimizer state is float32."""
