//! Defines the requests that a client can send, and the contents of pulls and pushes.

use std::sync::Arc;
use std::time::Duration;

use super::{
    Borrow, Edit, EditKind, Evaluation, GradientUpdate, JobSpec, Lease, Manage, Metrics, Replicate,
    Return, Scan, Verdict,
};
use crate::base::{PushId, Step, TableName, Task, Tensor, Version};
use crate::table::TableSpec;

/// Everything that a client can ask of a server. Each request is safe to send twice.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Request {
    /// Makes the caller a member, replacing any other client of the same name.
    Join {
        /// The sequence number of the client's next new push. If the server has forgotten the client, the server
        /// applies no push with a lower number.
        next_sequence: u64,
    },
    /// Ends the caller's membership. The caller's held requests are withdrawn, and its tasks are handed out again.
    Leave,
    /// Renews a member's lease, as any other request does too.
    Heartbeat,
    /// Creates a table, or attaches to it.
    CreateTable(TableSpec),
    /// Reads weights.
    Pull(Pull),
    /// Applies gradients.
    Push(Push),
    /// Sets or deletes values.
    Edit(Edit),
    /// Drops, renames or alters a table, or takes, restores or drops a snapshot.
    Manage(Manage),
    /// Lists stored rows.
    Scan(Scan),
    /// Opens a view: a frozen copy of tables that scans can read while training continues. The response holds the
    /// statistics at the moment of the copy. Part of the advanced layer.
    OpenView {
        /// A random number that identifies the view.
        view: u64,
        /// The tables to include, or `None` for all.
        tables: Option<Vec<TableName>>,
    },
    /// Closes the view with this number, if that view is open. Part of the advanced layer.
    CloseView(u64),
    /// Starts a job, or attaches to it. Each member does this before it asks for a task.
    StartJob(JobSpec),
    /// Asks for a task of the job, or for a place in a round.
    Lease(Lease),
    /// Reads rows with their optimizer state, to train a run of tasks on them. Part of the advanced layer.
    Borrow(Borrow),
    /// Returns borrowed rows, and marks the run's tasks as done. Part of the advanced layer.
    Return(Return),
    /// In rounds, reports what a member has measured of the global model.
    Evaluate(Evaluation),
    /// Finishes a stage's review.
    Review(Verdict),
    /// Asks nothing but what [`Call::group`](crate::Call::group) says. Part of the advanced layer.
    Group,
    /// Ends the caller's job for every worker, and discards its open step.
    StopJob {
        /// The reason that is reported to the other workers.
        cause: String,
    },
    /// Asks for a checkpoint of all that has been committed so far.
    Checkpoint,
    /// Asks for statistics.
    Stats,
    /// Makes a standby the primary, and fences the old one. The response holds the statistics.
    Promote {
        /// Promotes a replica even if it may lack acknowledged changes, and has a primary go on without its silent standbys.
        force: bool,
    },
    /// A call from a replica, or from a server that has taken over. Part of the advanced layer.
    Replicate(Box<Replicate>),
}

impl Request {
    /// The tensors that the request sends, and the spare tensors that it offers for the response.
    /// Part of the advanced layer.
    pub fn tensors_mut(&mut self) -> Vec<&mut Tensor> {
        fn spares(reads: &mut [Read]) -> impl Iterator<Item = &mut Tensor> {
            reads.iter_mut().filter_map(|read| read.spare.as_mut())
        }
        match self {
            Self::CreateTable(spec) => spec.initial.iter_mut().collect(),
            Self::Pull(Pull { reads, .. }) | Self::Borrow(Borrow { reads, .. }) => {
                spares(reads).collect()
            }
            Self::Push(Push { updates, then_pull, .. }) => {
                let gradients =
                    updates.iter_mut().filter_map(|update| update.gradients.tensor_mut());
                gradients.chain(spares(then_pull)).collect()
            }
            Self::Edit(Edit {
                kind: EditKind::Assign(values) | EditKind::Overwrite { values, .. },
                ..
            }) => values.tensor_mut().into_iter().collect(),
            Self::Edit(Edit { kind: EditKind::SetState { states, .. }, .. }) => vec![states],
            Self::Return(run) => run.tables.iter_mut().map(|rows| &mut rows.records).collect(),
            Self::Edit(Edit { kind: EditKind::Delete(_) | EditKind::Clear, .. })
            | Self::Join { .. }
            | Self::Leave
            | Self::Heartbeat
            | Self::Scan(_)
            | Self::StartJob(_)
            | Self::Lease(_)
            | Self::Review(_)
            | Self::Evaluate(_)
            | Self::Group
            | Self::StopJob { .. }
            | Self::Manage(_)
            | Self::OpenView { .. }
            | Self::CloseView(_)
            | Self::Checkpoint
            | Self::Promote { .. }
            | Self::Replicate(_)
            | Self::Stats => Vec::new(),
        }
    }

    /// The tables of a pull, a push or an edit.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &TableName> {
        let (edited, updates, reads) = match self {
            Self::Pull(pull) => (None, &[][..], &pull.reads[..]),
            Self::Push(push) => (None, &push.updates[..], &push.then_pull[..]),
            Self::Edit(edit) => (Some(&edit.table), &[][..], &[][..]),
            _ => (None, &[][..], &[][..]),
        };
        let updated = updates.iter().map(|update| &update.layer_id);
        edited.into_iter().chain(updated).chain(reads.iter().map(|read| &read.table))
    }

    /// Whether a read-only client may make this request. Part of the advanced layer.
    pub fn only_reads(&self) -> bool {
        if let Self::Replicate(call) = self {
            return call.only_reads();
        }
        matches!(
            self,
            Self::Pull(_)
                | Self::Scan(_)
                | Self::OpenView { .. }
                | Self::CloseView(_)
                | Self::Group
                | Self::Stats
        )
    }

    /// Whether the request carries no tensors and never waits for workers, and so need not queue behind requests that
    /// do. Part of the advanced layer.
    pub fn is_control(&self) -> bool {
        matches!(
            self,
            Self::Join { .. }
                | Self::Leave
                | Self::Heartbeat
                | Self::StopJob { .. }
                | Self::Group
                | Self::Promote { .. }
                | Self::Replicate(_)
                | Self::Stats
        )
    }
}

/// Reads of any number of tables, all from one moment in the server's history.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Pull {
    /// What to read.
    pub reads: Vec<Read>,
    /// The step that the weights are for, if that step is later than the worker's clock. In sync mode the pull is held
    /// until the step opens, and in bounded mode until the step is within the staleness bound.
    pub step: Option<Step>,
}

impl Pull {
    /// A pull for the worker's current step.
    pub fn new(reads: impl IntoIterator<Item = Read>) -> Self {
        Self { reads: reads.into_iter().collect(), step: None }
    }

    /// Requests the weights for a later step, to prefetch them.
    #[must_use]
    pub fn step(self, step: Step) -> Self {
        Self { step: Some(step), ..self }
    }
}

/// One table's part of a pull.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Read {
    /// The table.
    pub table: TableName,
    /// For a row table, the rows in the order wanted. Keys may repeat.
    pub keys: Option<Arc<[u64]>>,
    /// Whether to read the copy that a [`Verdict`] kept.
    pub kept: bool,
    /// Whether the answer says which rows are stored.
    pub lookup: bool,
    /// Whether the answer is [rounded](Self::rounded).
    pub rounded: bool,
    /// The lowest [count](Version::count) of the table's version that will do.
    pub at_least: Option<u64>,
    /// A tensor whose memory the server may reuse for the answer.
    pub spare: Option<Tensor>,
}

impl Read {
    /// The whole of a dense table or a buffer.
    pub fn dense(table: impl Into<TableName>) -> Self {
        Self {
            table: table.into(),
            keys: None,
            kept: false,
            lookup: false,
            rounded: false,
            at_least: None,
            spare: None,
        }
    }

    /// Rows of a row table. A row that is not stored reads as its initial value, and reading does not store it.
    pub fn rows(table: impl Into<TableName>, keys: impl Into<Arc<[u64]>>) -> Self {
        Self { keys: Some(keys.into()), ..Self::dense(table) }
    }

    /// Like [`rows`](Self::rows), and fills in [`Weights::found`](crate::Weights::found).
    pub fn lookup(table: impl Into<TableName>, keys: impl Into<Arc<[u64]>>) -> Self {
        Self { lookup: true, ..Self::rows(table, keys) }
    }

    /// Reads the copy that a [`Verdict`] last kept, instead of the live weights.
    #[must_use]
    pub fn kept(self) -> Self {
        Self { kept: true, ..self }
    }

    /// Rounds a dense table's weights for a slow link: a network connection then receives only the compressed change
    /// since its last such read. No weight moves by more than 1/64 of the mean magnitude in its block of 256. The values
    /// depend on the table's version alone, and the table itself stays exact.
    #[must_use]
    pub fn rounded(self) -> Self {
        Self { rounded: true, ..self }
    }

    /// Has a replica wait until the table has reached `version`, such as that of a push. At the call's timeout, the read
    /// fails with [`Error::Behind`](crate::Error::Behind). A primary refuses a version that it has not reached at once.
    #[must_use]
    pub fn at_least(self, version: impl Into<Version>) -> Self {
        Self { at_least: Some(version.into().count()), ..self }
    }

    /// Has the answer written into the memory of `spare`, unless a clone of `spare` is alive.
    #[must_use]
    pub fn reusing(self, spare: Tensor) -> Self {
        Self { spare: Some(spare), ..self }
    }
}

/// Updates of any number of tables, applied completely and exactly once, or not at all.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Push {
    /// A member's sequence number for this push. A guest has no number, and so must not resend a push.
    pub id: Option<PushId>,
    /// The step that the push is for. Each update must name the same step.
    pub step: Step,
    /// At most one update for each table.
    pub updates: Vec<GradientUpdate>,
    /// The push's weight in the mean of a sync step or a round, such as its number of examples. Other modes take no
    /// mean, and refuse any weight but 1. A push with a weight of 0 and no updates sits a round out.
    pub weight: f64,
    /// In rounds, figures of the node's training, whose weighted means the server keeps.
    pub metrics: Metrics,
    /// How long the gradients took to compute, for rounds that are weighted by speed.
    pub compute_time: Option<Duration>,
    /// The largest L2 norm of all the push's gradients together. Larger gradients are scaled down to this norm.
    pub max_norm: Option<f64>,
    /// A factor of at most 1 on all gradients, with which a router clips all parts of a push equally.
    /// Part of the advanced layer.
    pub scale: f64,
    /// The leased task that is marked as done when the push is applied.
    pub task: Option<Task>,
    /// What to read once the push is applied. Dense weights are copied out in the same pass that updates them.
    pub then_pull: Vec<Read>,
}

impl Push {
    /// A push for `step`. A push with no updates only fills its slot, so that a sync step can close.
    pub fn new(step: Step, updates: impl IntoIterator<Item = GradientUpdate>) -> Self {
        Self {
            id: None,
            step,
            updates: updates.into_iter().collect(),
            weight: 1.0,
            metrics: Metrics::new(),
            compute_time: None,
            max_norm: None,
            scale: 1.0,
            task: None,
            then_pull: Vec::new(),
        }
    }

    /// Sets the push's weight in the mean of a sync step or a round.
    #[must_use]
    pub fn weight(self, weight: f64) -> Self {
        Self { weight, ..self }
    }

    /// Adds a figure to the push's [metrics](Self::metrics).
    #[must_use]
    pub fn metric(mut self, name: impl Into<String>, value: f64) -> Self {
        self.metrics.insert(name.into(), value);
        self
    }

    /// Clips the gradients by their global norm, as PyTorch's `clip_grad_norm_` does.
    #[must_use]
    pub fn max_norm(self, max_norm: f64) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// Sets how long the gradients took to compute.
    #[must_use]
    pub fn compute_time(self, compute_time: Duration) -> Self {
        Self { compute_time: Some(compute_time), ..self }
    }

    /// Names the task that this push completes.
    #[must_use]
    pub fn task(self, task: Task) -> Self {
        Self { task: Some(task), ..self }
    }

    /// Requests the updated weights in the push's response.
    #[must_use]
    pub fn then_pull(self, reads: impl IntoIterator<Item = Read>) -> Self {
        Self { then_pull: reads.into_iter().collect(), ..self }
    }
}
