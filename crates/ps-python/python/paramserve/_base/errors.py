"""The exceptions, and which of the server's errors each stands for."""

import json
from typing import Any


class Error(Exception):
    """A call has failed.

    It has changed nothing, unless it is `OutcomeUnknown`, `PullTimedOut` or `StateLost`, or its kind
    is "device" or "diverged".
    """

    __module__ = "paramserve"
    kind: str = "invalid"
    """The cause, such as "too_stale" or "out_of_memory"."""
    details: dict[str, Any] | None = None
    """The values that the server gave with it."""


class InvalidArgument(Error, ValueError):
    """A table, shape, value, version or option is wrong."""

    __module__ = "paramserve"


class CannotPickle(InvalidArgument, TypeError):
    """What is on a server cannot go into a pickle."""


class StaleUpdate(Error):
    """A push is from weights or for a step that the server no longer takes. Pull again."""

    __module__ = "paramserve"


class NotMember(Error):
    """The worker was evicted or replaced, or has left. `Client.rejoin` joins again."""

    __module__ = "paramserve"


class StateLost(Error):
    """The server has restarted with less than it had acknowledged.

    Every call raises this until `Client.rejoin` accepts what the server has now.
    """

    __module__ = "paramserve"


class TimedOut(Error, TimeoutError):
    """A wait has reached its timeout. The message names who was missing."""

    __module__ = "paramserve"


class PullTimedOut(TimedOut):
    """The push was applied, but the bound held the pull that came with it until that failed."""

    __module__ = "paramserve"


class ConnectionFailed(Error, ConnectionError):
    """The server cannot be reached, or refuses the token or the user."""

    __module__ = "paramserve"


class OutcomeUnknown(ConnectionFailed):
    """The call may have taken effect, or has on only some of several servers."""

    __module__ = "paramserve"


_KINDS: dict[type[Error], str] = {
    InvalidArgument: "invalid limit_exceeded unknown_table unknown_snapshot table_conflict wrong_kind wrong_length "
    "wrong_shape wrong_dtype bad_value future_version wrong_place read_only",
    StaleUpdate: "too_stale table_changed foreign_version wrong_step late_update not_in_round",
    NotMember: "not_member evicted replaced",
    StateLost: "state_lost",
    TimedOut: "timed_out busy",
    PullTimedOut: "pull_after_push",
    ConnectionFailed: "unreachable denied",
    OutcomeUnknown: "unknown stopped partial",
}
_CLASSES = {kind: cls for cls, kinds in _KINDS.items() for kind in kinds.split()}


def failure(kind: str, message: str, details: dict[str, Any] | None = None) -> Error:
    """The exception of this kind."""
    error = _CLASSES.get(kind, Error)(message)
    error.kind, error.details = kind, details
    return error


def diverged(table: str) -> Error:
    return failure(
        "diverged",
        f"the table {table!r} has diverged: a step would have made it infinite; assign it, or "
        "assign or delete its client.diverged_rows",
    )


def from_native(message: str, as_json: str) -> Error:
    """The exception for one of the native module's errors."""
    value = json.loads(as_json)
    kind, details = (value, None) if isinstance(value, str) else value.popitem()
    return failure(kind, message, details)
