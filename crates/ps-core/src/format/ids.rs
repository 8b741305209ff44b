//! The serialized form of names, counters and versions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{
    ClientId, Epoch, Place, Position, PushId, Step, TableName, Task, Version, WorkerId,
};

serialize_as! {
    WorkerId => WorkerIdFormat,
    TableName => TableNameFormat,
    ClientId => ClientIdFormat,
    PushId => PushIdFormat,
    Epoch => EpochFormat,
    Version => VersionFormat,
    Step => StepFormat,
    Task => TaskFormat,
    Place => PlaceFormat,
    Position => PositionFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "WorkerId")]
struct WorkerIdFormat(Arc<str>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "TableName")]
struct TableNameFormat(Arc<str>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ClientId")]
struct ClientIdFormat(u64);

#[derive(Serialize, Deserialize)]
#[serde(remote = "PushId")]
struct PushIdFormat {
    sequence: u64,
    answered_below: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Epoch")]
struct EpochFormat(u64);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Version")]
struct VersionFormat {
    epoch: Option<Epoch>,
    count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    servers: Option<Arc<[Version]>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Step")]
struct StepFormat(u64);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Task")]
struct TaskFormat {
    stage: u64,
    index: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Place")]
struct PlaceFormat {
    index: usize,
    count: usize,
    group: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Position")]
struct PositionFormat {
    epoch: Epoch,
    #[serde(rename = "decisions")]
    log_len: u64,
}
