//! The serialized form of a server's statistics, which the wire and `status --json` share.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::base::{Absentee, Epoch, Layout, Place, Step, TableName, Version, WaitingFor, WorkerId};
use crate::optimizer::Optimizer;
use crate::protocol::{
    Consistency, ParameterServerStats, Presence, Refusal, ReplicaStats, ReplicationStats,
    RoundRecord, ServerRole, SnapshotStats, StalenessHistogram, TableStats, WorkerStats,
};
use crate::table::{RowInit, TableOptions};

serialize_as! {
    ParameterServerStats => ParameterServerStatsFormat,
    TableStats => TableStatsFormat,
    SnapshotStats => SnapshotStatsFormat,
    WorkerStats => WorkerStatsFormat,
    ReplicationStats => ReplicationStatsFormat,
    ServerRole => ServerRoleFormat,
    ReplicaStats => ReplicaStatsFormat,
    Presence => PresenceFormat,
    Refusal => RefusalFormat,
    StalenessHistogram => StalenessHistogramFormat,
    WaitingFor => WaitingForFormat,
    Absentee => AbsenteeFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ParameterServerStats")]
struct ParameterServerStatsFormat {
    epoch: Epoch,
    version: u64,
    gradients_applied: u64,
    gradients_refused: u64,
    weights_pulled: u64,
    bytes_pushed: u64,
    bytes_saved: u64,
    avg_staleness: f64,
    staleness: StalenessHistogram,
    consistency: Consistency,
    place: Option<Place>,
    shards: usize,
    memory_bytes: u64,
    waiting_for: Option<WaitingFor>,
    tables: Vec<TableStats>,
    #[serde(default)]
    snapshots: Vec<SnapshotStats>,
    workers: Vec<WorkerStats>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rounds: Vec<RoundRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    replication: Option<ReplicationStats>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ReplicationStats")]
struct ReplicationStatsFormat {
    role: ServerRole,
    term: u64,
    primary: Option<String>,
    is_serving: bool,
    is_in_step: bool,
    lag_records: u64,
    lag: Duration,
    problem: Option<String>,
    replicas: Vec<ReplicaStats>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ServerRole", rename_all = "snake_case")]
enum ServerRoleFormat {
    Primary,
    Standby,
    Reader,
    Fenced,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ReplicaStats")]
struct ReplicaStatsFormat {
    address: String,
    is_standby: bool,
    is_awaited: bool,
    lag_records: u64,
    last_heard: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TableStats")]
struct TableStatsFormat {
    name: TableName,
    layout: Layout,
    optimizer: Option<Optimizer>,
    version: Version,
    #[serde(default)]
    steps: u64,
    #[serde(default)]
    init: RowInit,
    #[serde(default)]
    origin: Option<TableName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    home: Option<usize>,
    rows: u64,
    #[serde(flatten)]
    options: TableOptions,
    diverged: u64,
    #[serde(default)]
    admitted: u64,
    #[serde(default)]
    evicted: u64,
    #[serde(default)]
    expired_early: u64,
    #[serde(default)]
    memory_hits: u64,
    #[serde(default)]
    disk_reads: u64,
    #[serde(default)]
    disk_bytes: u64,
    #[serde(default = "all")]
    hit_rate: f64,
}

fn all() -> f64 {
    1.0
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SnapshotStats")]
struct SnapshotStatsFormat {
    name: String,
    step: Step,
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "WorkerStats")]
struct WorkerStatsFormat {
    worker: WorkerId,
    presence: Presence,
    clock: Step,
    pushes: u64,
    refusals: BTreeMap<Refusal, u64>,
    staleness: StalenessHistogram,
    waited: Duration,
    last_heard: Duration,
    last_timestamp: Option<SystemTime>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Presence", rename_all = "snake_case")]
enum PresenceFormat {
    Member,
    Left,
    Evicted,
    Guest,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Refusal", rename_all = "snake_case")]
enum RefusalFormat {
    Invalid,
    Stale,
    Late,
    Membership,
    TimedOut,
    Memory,
    Stopped,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "StalenessHistogram")]
struct StalenessHistogramFormat {
    counts: Vec<u64>,
    sum: u128,
    max: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "WaitingFor")]
struct WaitingForFormat {
    step: Step,
    workers: Vec<Absentee>,
    unjoined: usize,
    unleased: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    held_up: Vec<WorkerId>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Absentee")]
struct AbsenteeFormat {
    worker: WorkerId,
    last_heard: Duration,
}
