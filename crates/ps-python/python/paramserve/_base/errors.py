"""Defines the package's exceptions, and maps the server's error kinds to them."""

import json
from typing import Any


class Error(Exception):
    """The base class of paramserve's exceptions.

    A failed call has changed nothing, unless the exception is `OutcomeUnknown`, `PullTimedOut` or
    `StateLost`, or its `kind` is "device" or "diverged".
    """

    __module__ = "paramserve"
    kind: str = "invalid"
    """The cause, such as "too_stale" or "out_of_memory"."""
    details: dict[str, Any] | None = None
    """The error's structured fields, such as the table's name, if it has any."""


class InvalidArgument(Error, ValueError):
    """A table, shape, value, version or option is invalid."""

    __module__ = "paramserve"


class CannotPickle(InvalidArgument, TypeError):
    """The object's state is on a server, so the object cannot be pickled."""


class StaleUpdate(Error):
    """A push was rejected because its version or step is out of date. Pull the weights again."""

    __module__ = "paramserve"


class NotMember(Error):
    """The worker was evicted or replaced, or has left. Call `Client.rejoin` to join again."""

    __module__ = "paramserve"


class StateLost(Error):
    """The server has restarted and lost changes that it had acknowledged.

    Every call raises this exception until `Client.rejoin` accepts the server's current state.
    """

    __module__ = "paramserve"


class TimedOut(Error, TimeoutError):
    """A call timed out. The message names the workers that it was waiting for."""

    __module__ = "paramserve"


class PullTimedOut(TimedOut):
    """The push was applied, but its accompanying pull failed waiting on the staleness bound."""

    __module__ = "paramserve"


class ConnectionFailed(Error, ConnectionError):
    """The server is unreachable, or has rejected the token or the user."""

    __module__ = "paramserve"


class OutcomeUnknown(ConnectionFailed):
    """The call may have taken effect."""

    __module__ = "paramserve"


_KINDS: dict[type[Error], str] = {
    InvalidArgument: "invalid limit_exceeded unknown_table unknown_snapshot table_conflict wrong_kind wrong_length "
    "wrong_shape wrong_dtype bad_value future_version wrong_place read_only not_primary",
    StaleUpdate: "too_stale table_changed foreign_version wrong_step late_update not_in_round",
    NotMember: "not_member evicted replaced",
    StateLost: "state_lost",
    TimedOut: "timed_out busy behind",
    PullTimedOut: "pull_after_push",
    ConnectionFailed: "unreachable denied",
    OutcomeUnknown: "unknown stopped",
}
_CLASSES = {kind: cls for cls, kinds in _KINDS.items() for kind in kinds.split()}


def failure(kind: str, message: str, details: dict[str, Any] | None = None) -> Error:
    """Builds the exception that corresponds to the error `kind`."""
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
    """Builds the exception for an error from the native module."""
    value = json.loads(as_json)
    kind, details = (value, None) if isinstance(value, str) else value.popitem()
    return failure(kind, message, details)
