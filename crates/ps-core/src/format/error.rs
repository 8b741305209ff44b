//! The serialized form of errors: a variant's name is the error's kind, and its fields are the details.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{
    DType, DeviceFault, Error, FileFault, Layout, Place, Step, TableName, Task, Version,
    WaitingFor, Weights, WorkerId,
};

serialize_as! {
    Error => ErrorFormat,
    FileFault => FileFaultFormat,
    DeviceFault => DeviceFaultFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Error", rename_all = "snake_case")]
enum ErrorFormat {
    Invalid {
        reason: String,
    },
    LimitExceeded {
        what: Cow<'static, str>,
        actual: u64,
        limit: u64,
    },
    UnknownTable {
        table: TableName,
    },
    TableConflict {
        table: TableName,
        existing: String,
        requested: String,
    },
    TableChanged {
        table: TableName,
    },
    UnknownSnapshot {
        name: String,
    },
    WrongKind {
        table: TableName,
        layout: Layout,
        attempt: Cow<'static, str>,
    },
    WrongLength {
        table: TableName,
        expected: usize,
        actual: usize,
    },
    WrongShape {
        table: TableName,
        expected: Vec<usize>,
        actual: Vec<usize>,
    },
    #[serde(rename = "wrong_dtype")]
    WrongDType {
        table: TableName,
        expected: DType,
        actual: DType,
    },
    BadValue {
        table: TableName,
        worker: WorkerId,
        place: String,
        #[serde(with = "as_text")]
        value: f64,
    },
    FutureVersion {
        table: TableName,
        worker: WorkerId,
        version: Version,
        current: u64,
    },
    ForeignVersion {
        table: TableName,
        worker: WorkerId,
    },
    ForeignCursor {
        table: TableName,
    },
    TooStale {
        table: TableName,
        worker: WorkerId,
        staleness: u64,
        limit: u64,
    },
    OutOfMemory {
        needed: u64,
        used: u64,
        limit: u64,
    },
    NothingKept {
        table: TableName,
    },
    NotMember {
        worker: WorkerId,
    },
    Evicted {
        worker: WorkerId,
        lease: Duration,
    },
    ReadOnly,
    Replaced {
        worker: WorkerId,
    },
    WrongStep {
        worker: WorkerId,
        open: Step,
    },
    LateUpdate {
        worker: WorkerId,
        open: Step,
        #[serde(skip)]
        weights: Vec<Weights>,
    },
    NotInRound {
        worker: WorkerId,
        round: Step,
    },
    SlotFilled {
        worker: WorkerId,
        step: Step,
    },
    NoJob,
    JobConflict {
        running: String,
        requested: String,
    },
    JobStopped {
        worker: WorkerId,
        cause: String,
    },
    TaskNotHeld {
        worker: WorkerId,
        task: Task,
    },
    TimedOut {
        waited: Duration,
        waiting_for: Box<WaitingFor>,
    },
    PullAfterPush {
        versions: Vec<Version>,
        cause: Box<Error>,
    },
    OutOfStep {
        server: usize,
        cause: String,
    },
    TryAgain {
        servers: Vec<usize>,
        tables_changed: bool,
    },
    WrongPlace {
        assumed: Place,
        actual: Place,
    },
    NotPrimary {
        primary: Option<String>,
    },
    Behind {
        waited: Duration,
        cause: String,
    },
    NotInStep {
        loss: String,
    },
    Busy {
        waited: Duration,
    },
    Device {
        fault: DeviceFault,
        cause: String,
    },
    File {
        path: PathBuf,
        fault: FileFault,
        problem: String,
    },
    Unreachable {
        address: String,
        cause: String,
    },
    StateLost {
        address: String,
    },
    Denied {
        address: String,
        cause: String,
    },
    System {
        action: String,
        cause: String,
    },
    Stopped {
        cause: String,
    },
    Unknown {
        reason: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FileFault", rename_all = "snake_case")]
enum FileFaultFormat {
    Io,
    Damaged,
    NewerFormat,
    Locked,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeviceFault", rename_all = "snake_case")]
enum DeviceFaultFormat {
    Unavailable,
    Unsupported,
    Lost,
    OutOfMemory,
    Validation,
}

/// Serializes a float as a string, because JSON has no number for NaN or infinity.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};

    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde calls it so")]
    pub(super) fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{value:e}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
