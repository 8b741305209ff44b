//! The validated form of each request, which is all that the sequencer accepts.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{EditOp, Gradient, ValidatedRead, ValidatedScan};
use crate::base::{Error, PushId, Result, Step, TableName, Task, Version};
use crate::optimizer::Rates;
use crate::protocol::{Caller, Evaluation, JobSpec, Lease, Metrics, Role, TableAction};
use crate::table::{Table, TableSpec};

/// A call whose shapes and values have been checked.
#[derive(Debug)]
pub struct ValidatedCall {
    pub(crate) caller: Caller,
    pub(crate) request: ValidatedRequest,
    pub(crate) submitted: Duration,
    pub(crate) deadline: Duration,
    pub(crate) bytes: u64,
    /// What a router asks of this server of a group.
    pub(crate) role: Option<Box<Role>>,
    /// Whether the router has split the request by other schemas than the server's.
    pub(crate) is_outdated: bool,
}

impl ValidatedCall {
    /// The bytes of tensor values that the call sends and receives.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// When the call times out.
    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// Whether the caller takes this server for a follower in a group.
    pub fn is_for_follower(&self) -> bool {
        self.caller.place.follows()
    }

    /// Whether the call asks for a checkpoint. A server with storage handles such a call outside the sequencer.
    pub fn is_checkpoint(&self) -> bool {
        matches!(self.request, ValidatedRequest::Checkpoint)
    }
}

/// A push, an edit or a return reaches the sequencer even if it failed validation. It may be a resend of a request that
/// was applied, and must then get the original answer. Otherwise the sequencer must record the refusal, and hand the
/// request's task out again.
#[derive(Debug)]
pub(crate) enum ValidatedRequest {
    Join { next_sequence: u64 },
    Leave,
    Heartbeat,
    CreateTable(TableSpec),
    Pull { reads: Vec<ValidatedRead>, step: Option<Step> },
    Push { label: PushLabel, body: Result<PushBody> },
    Edit { id: Option<PushId>, body: Result<EditBody> },
    Manage { id: Option<PushId>, action: TableAction },
    OpenView { view: u64, tables: Option<Vec<TableName>> },
    CloseView(u64),
    Scan(ValidatedScan),
    StartJob(JobSpec),
    Lease(Lease),
    Borrow { task: Task, reads: Vec<ValidatedRead> },
    Return { first: Task, body: Result<TrainedRun> },
    Review(Review),
    Evaluate(Evaluation),
    Group,
    StopJob { cause: String },
    Checkpoint,
    Stats,
}

impl ValidatedRequest {
    /// Calls `check` on each live table that validation resolved for the request.
    pub(crate) fn check_tables(&self, check: impl Fn(&Arc<Table>) -> Result<()>) -> Result<()> {
        match self {
            Self::Pull { reads, .. } | Self::Borrow { reads, .. } => {
                reads.iter().map(|read| &read.table).try_for_each(check)
            }
            Self::Push { body, .. } => body.iter().flat_map(PushBody::tables).try_for_each(check),
            Self::Edit { body, .. } => body.iter().map(|body| &body.table).try_for_each(check),
            Self::Scan(scan) => scan.view.map_or_else(|| check(&scan.table), |_| Ok(())),
            Self::Return { body, .. } => body
                .iter()
                .flat_map(|run| &run.tables)
                .map(|(records, _)| &records.table)
                .try_for_each(check),
            Self::Review(Review { effects, .. }) => {
                effects.keep.iter().chain(&effects.clear).try_for_each(check)
            }
            Self::Join { .. }
            | Self::Leave
            | Self::Heartbeat
            | Self::CreateTable(_)
            | Self::Manage { .. }
            | Self::OpenView { .. }
            | Self::CloseView(_)
            | Self::StartJob(_)
            | Self::Lease(_)
            | Self::Evaluate(_)
            | Self::StopJob { .. }
            | Self::Group
            | Self::Checkpoint
            | Self::Stats => Ok(()),
        }
    }

    /// Whether a server that decides nothing can serve the request in this role.
    pub(crate) fn suits_a_replica(&self, role: Option<&Role>) -> bool {
        let only_reads = matches!(
            self,
            Self::Pull { .. }
                | Self::Scan(_)
                | Self::OpenView { .. }
                | Self::CloseView(_)
                | Self::Checkpoint
                | Self::Stats
        );
        only_reads && matches!(role, None | Some(Role::Read))
    }

    pub(crate) fn push_body(&self) -> Option<&PushBody> {
        if let Self::Push { body, .. } = self { body.as_ref().ok() } else { None }
    }

    /// The id by which a resend of the request is recognized.
    pub(crate) fn push_id(&self) -> Option<PushId> {
        match self {
            Self::Push { label: PushLabel { id, .. }, .. }
            | Self::Edit { id, .. }
            | Self::Manage { id, .. } => *id,
            _ => None,
        }
    }

    /// Treats the request as having failed validation with `error`.
    pub(crate) fn refuse(self, error: Error) -> Result<Self> {
        match self {
            Self::Push { label, .. } => Ok(Self::Push { label, body: Err(error) }),
            Self::Edit { id, .. } => Ok(Self::Edit { id, body: Err(error) }),
            Self::Return { first, .. } => Ok(Self::Return { first, body: Err(error) }),
            _ => Err(error),
        }
    }
}

#[derive(Debug)]
pub(crate) struct EditBody {
    pub(crate) table: Arc<Table>,
    pub(crate) operation: EditOp,
    /// The version that the table must still be at.
    pub(crate) expected: Option<Version>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PushLabel {
    pub(crate) id: Option<PushId>,
    pub(crate) step: Step,
    pub(crate) task: Option<Task>,
}

#[derive(Debug)]
pub(crate) struct PushBody {
    pub(crate) updates: Vec<Update>,
    /// It is 0 for a node that sits a round out.
    pub(crate) weight: f64,
    pub(crate) metrics: Metrics,
    /// The factor on the push's gradients: gradient clipping times the push's own scale.
    pub(crate) clip: f64,
    pub(crate) reads: Vec<ValidatedRead>,
    pub(crate) timestamp: Option<SystemTime>,
}

impl PushBody {
    /// The bytes that the gradients had as they were sent, and those that compression has saved.
    pub(crate) fn traffic(&self) -> [u64; 2] {
        self.updates.iter().fold([0; 2], |[sent, saved], Update { gradient, bytes, .. }| {
            [
                sent + bytes,
                saved + (gradient.whole().as_bytes().len() as u64).saturating_sub(*bytes),
            ]
        })
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let updated = self.updates.iter().map(|update| &update.gradient.table);
        updated.chain(self.reads.iter().map(|read| &read.table))
    }
}

#[derive(Debug)]
pub(crate) struct Update {
    pub(crate) gradient: Gradient,
    pub(crate) version: Version,
    pub(crate) rates: Rates,
    /// The size of the gradient as it was sent, before any decompression.
    pub(crate) bytes: u64,
}

#[derive(Debug)]
pub(crate) struct TrainedRun {
    pub(crate) tasks: u64,
    /// Each table's rows with their optimizer state, and the version from which they were trained.
    pub(crate) tables: Vec<(Gradient, Version)>,
}

#[derive(Debug)]
pub(crate) struct Review {
    pub(crate) task: Task,
    pub(crate) state: Arc<[u8]>,
    pub(crate) effects: ReviewEffects,
    pub(crate) next_tasks: Option<u64>,
}

/// What a review does to the tables.
#[derive(Debug)]
pub(crate) struct ReviewEffects {
    pub(crate) keep: Vec<Arc<Table>>,
    pub(crate) clear: Vec<Arc<Table>>,
}
