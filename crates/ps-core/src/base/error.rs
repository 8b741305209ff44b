//! Defines the errors with which a request can fail.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use super::waiting::Seconds;
use super::{DType, Layout, Place, Step, TableName, Task, Version, WaitingFor, Weights, WorkerId};

/// A result whose error type defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request failed.
///
/// A request that fails has changed nothing, unless the error is [`Error::Unknown`],
/// [`Error::PullAfterPush`] or [`Error::StateLost`], or the server has [stopped](Error::Stopped).
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is invalid, regardless of the server's state.
    #[error("{reason}")]
    Invalid {
        /// What is wrong.
        reason: String,
    },

    /// One of the [`limits`](crate::limits) was exceeded.
    #[error("too many {what}: {actual}, where the limit is {limit}")]
    LimitExceeded {
        /// What was counted.
        what: Cow<'static, str>,
        /// The count that exceeded the limit.
        actual: u64,
        /// The limit.
        limit: u64,
    },

    /// No table has this name.
    #[error("table {table:?} does not exist; create it first")]
    UnknownTable {
        /// The table.
        table: TableName,
    },

    /// A table of this name exists with another layout, or with other options.
    #[error(
        "table {table:?} exists as {existing}, so it cannot be created as {requested}; pass the options that it has, change them with alter, or drop it"
    )]
    TableConflict {
        /// The table.
        table: TableName,
        /// A description of the existing table.
        existing: String,
        /// A description of the requested table.
        requested: String,
    },

    /// A table was altered, renamed, replaced or restored after the request was made, or after the worker pulled the
    /// weights from which it computed the gradient.
    #[error(
        "table {table:?} has been altered, replaced or restored meanwhile; nothing was applied, so pull again"
    )]
    TableChanged {
        /// The table.
        table: TableName,
    },

    /// No snapshot has this name.
    #[error("there is no snapshot {name:?}")]
    UnknownSnapshot {
        /// The requested snapshot name.
        name: String,
    },

    /// The operation does not apply to this kind of table (dense table, buffer or row table).
    #[error("table {table:?} holds {layout}, so it cannot be {attempt}")]
    WrongKind {
        /// The table.
        table: TableName,
        /// What the table holds.
        layout: Layout,
        /// The operation that was attempted.
        attempt: Cow<'static, str>,
    },

    /// There are too many or too few values.
    #[error("table {table:?}: expected {expected} values, got {actual}; nothing was applied")]
    WrongLength {
        /// The table.
        table: TableName,
        /// The number of values that the table needs.
        expected: usize,
        /// The number of values that were sent.
        actual: usize,
    },

    /// The number of values is right but the shape is wrong, as with a transposed matrix.
    #[error("table {table:?}: expected shape {expected:?}, got {actual:?}; nothing was applied")]
    WrongShape {
        /// The table.
        table: TableName,
        /// The shape that the table needs.
        expected: Vec<usize>,
        /// The shape that was sent.
        actual: Vec<usize>,
    },

    /// The values have another dtype than the table.
    #[error("table {table:?}: expected {expected} values, got {actual}; nothing was applied")]
    WrongDType {
        /// The table.
        table: TableName,
        /// The dtype that the table needs.
        expected: DType,
        /// The dtype that was sent.
        actual: DType,
    },

    /// A value is NaN, infinite, or so large that its square overflows.
    #[error(
        "table {table:?}: worker {worker:?} sent {value:e} at {place}, but a value and its square \
         must be finite; nothing was applied"
    )]
    BadValue {
        /// The table.
        table: TableName,
        /// The caller.
        worker: WorkerId,
        /// The position of the value in the update.
        place: String,
        /// The value.
        value: f64,
    },

    /// An update names a version that its table has not reached.
    #[error(
        "table {table:?}: worker {worker:?} named version {version}, but the table is at {current}; \
         nothing was applied"
    )]
    FutureVersion {
        /// The table.
        table: TableName,
        /// The caller.
        worker: WorkerId,
        /// The version that was named.
        version: Version,
        /// The table's version.
        current: u64,
    },

    /// An update names a version from another server, or a version that this server lost in a crash.
    #[error(
        "table {table:?}: worker {worker:?} named a version of another run of the server; pull again"
    )]
    ForeignVersion {
        /// The table.
        table: TableName,
        /// The caller.
        worker: WorkerId,
    },

    /// A scan's cursor is from another server, or from before a restart. Also returned when the server has abandoned an
    /// export, because the export paused for too long or training needed the memory.
    #[error(
        "table {table:?}: the scan or the export cannot go on, since the server has restarted, or has needed its \
         memory for training; start it again"
    )]
    ForeignCursor {
        /// The table.
        table: TableName,
    },

    /// An update is older than the server's `max_staleness` allows.
    #[error(
        "table {table:?}: the gradient of worker {worker:?} is {staleness} versions old, and the limit \
         is {limit}; nothing was applied, so pull again"
    )]
    TooStale {
        /// The table.
        table: TableName,
        /// The caller.
        worker: WorkerId,
        /// How many versions old the update is.
        staleness: u64,
        /// The limit.
        limit: u64,
    },

    /// The request does not fit within the server's memory limit.
    #[error(
        "the request may need {needed} bytes, but {used} of the server's {limit} are in use; nothing \
         was applied, so send less at a time, delete rows or raise the limit"
    )]
    OutOfMemory {
        /// The most bytes that the request may take.
        needed: u64,
        /// The bytes in use.
        used: u64,
        /// The limit.
        limit: u64,
    },

    /// A read asks for a table's kept copy, but no review has kept a copy yet.
    #[error("table {table:?} has no kept copy yet")]
    NothingKept {
        /// The table.
        table: TableName,
    },

    /// The caller has not joined, or has left.
    #[error("worker {worker:?} is not a member of the server; join first")]
    NotMember {
        /// The caller.
        worker: WorkerId,
    },

    /// The caller's lease ran out, so the server evicted the caller.
    #[error("worker {worker:?} was evicted after {} of silence; join again", Seconds(*lease))]
    Evicted {
        /// The caller.
        worker: WorkerId,
        /// The duration of the lease.
        lease: Duration,
    },

    /// A read-only client sent a request that would change the server's state.
    #[error("this client is a reader, or has a read-only token, so it cannot change anything")]
    ReadOnly,

    /// Another client has joined under the caller's name.
    #[error("another client has joined as worker {worker:?}; give each worker its own name")]
    Replaced {
        /// The caller.
        worker: WorkerId,
    },

    /// A sync push is for a step that is not open, or was computed from the weights of such a step.
    #[error(
        "worker {worker:?} pushed a gradient that does not belong to step {open}, which is open; \
         nothing was applied, so pull again"
    )]
    WrongStep {
        /// The caller.
        worker: WorkerId,
        /// The step or round that is open.
        open: Step,
    },

    /// An update is for a round that has closed. `weights` answers the push's [`then_pull`](crate::Push::then_pull), so
    /// that the node can continue from the current model.
    #[error(
        "node {worker:?} sent an update for a round that has closed; nothing was applied, so go on from the model of round {open}"
    )]
    LateUpdate {
        /// The caller.
        worker: WorkerId,
        /// The step or round that is open.
        open: Step,
        /// The current model, from which the node should continue. It is empty if the server had no memory for a copy.
        weights: Vec<Weights>,
    },

    /// The open round has not sampled this node or does not know the node, or training has finished.
    #[error("node {worker:?} has no place in round {round}; nothing was applied")]
    NotInRound {
        /// The caller.
        worker: WorkerId,
        /// The open round.
        round: Step,
    },

    /// A sync push is for a slot that an earlier push has filled.
    #[error("worker {worker:?} has already pushed for step {step}; nothing more was applied")]
    SlotFilled {
        /// The caller.
        worker: WorkerId,
        /// The open step.
        step: Step,
    },

    /// The caller has no job to take tasks from.
    #[error("this worker has not started a job, or attached to one")]
    NoJob,

    /// Another job is running.
    #[error("the server is running another job ({running}), not this one ({requested})")]
    JobConflict {
        /// The terms of the job that is running.
        running: String,
        /// The terms of the requested job.
        requested: String,
    },

    /// A worker stopped the job.
    #[error("worker {worker:?} stopped the job: {cause}")]
    JobStopped {
        /// The worker that stopped the job.
        worker: WorkerId,
        /// The reason that the worker gave.
        cause: String,
    },

    /// The task is done, or is not leased to the caller.
    #[error("worker {worker:?} does not hold {task}; nothing was applied")]
    TaskNotHeld {
        /// The caller.
        worker: WorkerId,
        /// The task.
        task: Task,
    },

    /// A request that was waiting for other workers reached its deadline, and was withdrawn.
    #[error("step {} waited {} for {waiting_for}", waiting_for.step, Seconds(*waited))]
    TimedOut {
        /// How long the request waited.
        waited: Duration,
        /// The workers and tasks that were missing.
        waiting_for: Box<WaitingFor>,
    },

    /// The push was applied, but the pull that came with it was held by the staleness bound and then failed.
    #[error("the push was applied, but the pull after it failed: {cause}")]
    PullAfterPush {
        /// Each update's new version.
        versions: Vec<Version>,
        /// The error of the pull.
        cause: Box<Error>,
    },

    /// A server of a group has lost changes that another still has, so the group answers nothing that involves it.
    #[error("server {} of the list is out of step with the first: {cause}; start each server on its own folder, or stop them all and run `paramserve rewind` on their folders", server + 1)]
    OutOfStep {
        /// The server's index, counted from 0.
        server: usize,
        /// How the two differ.
        cause: String,
    },

    /// A server of a group asks the router to bring it up to date and to make the call again. A router never passes this
    /// on to its caller. Part of the advanced layer.
    #[error("the servers of the group must catch up with each other first")]
    TryAgain {
        /// The servers to which the first server's log must be delivered.
        servers: Vec<usize>,
        /// Whether the router's descriptions of the tables may be out of date.
        tables_changed: bool,
    },

    /// The caller's list of servers differs from the list with which the tables were created.
    #[error(
        "the client takes a server for {assumed}, but it is {actual}; list all servers of one group, in their order"
    )]
    WrongPlace {
        /// The place in the group that the caller assumed for this server.
        assumed: Place,
        /// The server's actual place.
        actual: Place,
    },

    /// The server is a replica, or a primary from which another server has taken over.
    #[error("{}", not_primary(primary.as_deref()))]
    NotPrimary {
        /// The primary's address, if the server knows it.
        primary: Option<String>,
    },

    /// A replica has not reached the version that a read asks for, or has no state to read yet.
    #[error("the read waited {} for the replica, which {cause}", Seconds(*waited))]
    Behind {
        /// How long the read waited.
        waited: Duration,
        /// What the replica lacks.
        cause: String,
    },

    /// A replica that may lack acknowledged changes was asked to become the primary, without force.
    #[error("{loss} would be lost; force the promotion to accept that")]
    NotInStep {
        /// What the replica lacks.
        loss: String,
    },

    /// The server's queues stayed full until the deadline.
    #[error("the server had no room for the request within {}; it was not admitted", Seconds(*waited))]
    Busy {
        /// How long the request waited.
        waited: Duration,
    },

    /// A GPU operation failed. If the GPU fails while a server runs on it, the server has stopped.
    #[error("{fault}: {cause}")]
    Device {
        /// The kind of failure.
        fault: DeviceFault,
        /// The underlying error.
        cause: String,
    },

    /// A checkpoint, a journal or a file of weights cannot be written or read.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// The kind of failure.
        fault: FileFault,
        /// What is wrong.
        problem: String,
    },

    /// The server could not be reached, so the request was never sent.
    #[error("cannot reach the server at {address}: {cause}")]
    Unreachable {
        /// The server's address.
        address: String,
        /// The underlying error.
        cause: String,
    },

    /// The server has restarted and lost changes that it had acknowledged. Every call fails until the client rejoins.
    #[error(
        "the server at {address} has restarted and lost changes that it had acknowledged, because it has no \
         journal or its folder was replaced; rejoin to go on from what it has now"
    )]
    StateLost {
        /// The server's address.
        address: String,
    },

    /// The server does not accept the caller's token or user.
    #[error("the server at {address} refused this client: {cause}")]
    Denied {
        /// The server's address.
        address: String,
        /// The reason for the refusal.
        cause: String,
    },

    /// The operating system failed to provide a resource, such as a thread, memory or a random number.
    #[error("cannot {action}: {cause}")]
    System {
        /// The action that failed.
        action: String,
        /// The underlying error.
        cause: String,
    },

    /// The server has shut down or failed.
    #[error("the server has stopped: {cause}")]
    Stopped {
        /// Why the server stopped.
        cause: String,
    },

    /// The request may or may not have taken effect.
    #[error("the outcome of the request is unknown: {reason}")]
    Unknown {
        /// Why the outcome is unknown.
        reason: String,
    },
}

fn not_primary(primary: Option<&str>) -> String {
    let place = primary
        .map_or("has no primary now".into(), |address| format!("the primary is at {address}"));
    format!(
        "this server is not the primary, and {place}; nothing was applied (a replica serves only clients that connect as readers, and a replaced primary none)"
    )
}

/// What is wrong with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFault {
    /// The operating system failed to read or write the file.
    Io,
    /// The file is missing, truncated or corrupt.
    Damaged,
    /// A later release wrote the file, in a format that this release cannot read.
    NewerFormat,
    /// Another server is using the storage folder.
    Locked,
}

impl FileFault {
    /// An [`Error::File`] of this kind.
    pub fn at(self, path: impl Into<PathBuf>, problem: impl std::fmt::Display) -> Error {
        Error::File { path: path.into(), fault: self, problem: problem.to_string() }
    }
}

/// What is wrong with a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceFault {
    /// There is no such adapter, or it cannot be opened.
    #[error("the GPU is not available")]
    Unavailable,
    /// The GPU does not support a table. The server continues without that table.
    #[error("the GPU cannot hold the table")]
    Unsupported,
    /// The GPU was removed, reset or destroyed, or has stopped responding.
    #[error("the GPU was lost")]
    Lost,
    /// The GPU's memory is exhausted.
    #[error("the GPU is out of memory")]
    OutOfMemory,
    /// wgpu refused a call.
    #[error("the GPU refused its work")]
    Validation,
}

impl Error {
    pub(crate) fn try_again(servers: impl IntoIterator<Item = usize>) -> Self {
        Self::TryAgain { servers: servers.into_iter().collect(), tables_changed: false }
    }

    pub(crate) fn outdated_on(server: usize) -> Self {
        Self::TryAgain {
            servers: Vec::from_iter((server > 0).then_some(server)),
            tables_changed: true,
        }
    }

    /// An [`Error::Invalid`].
    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid { reason: reason.into() }
    }

    /// Returns a function that wraps the cause of a failed `action` in an [`Error::System`].
    /// Part of the advanced layer.
    pub fn system<E: std::fmt::Display>(action: &str) -> impl Fn(E) -> Self + Copy {
        move |cause| Self::System { action: action.into(), cause: cause.to_string() }
    }

    /// Prefixes an [`Error::Invalid`] with the table's name. Other errors pass through unchanged.
    pub(crate) fn in_table(self, table: &TableName) -> Self {
        match self {
            Self::Invalid { reason } => Self::invalid(format!("table {table:?}: {reason}")),
            other => other,
        }
    }

    /// An [`Error::Unknown`].
    pub fn unknown(reason: impl Into<String>) -> Self {
        Self::Unknown { reason: reason.into() }
    }
}

/// The text of a caught panic, for turning it into an error. Part of the advanced layer.
pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref().copied()).unwrap_or("no message")
}
