//! Checks a call on the caller's own thread, so that no shard meets a bad value.

use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::read::Purpose;
use super::{
    Catalog, EditBody, EditOp, Gradient, GradientCheck, Keys, PushBody, PushLabel, Review,
    ReviewEffects, States, TrainedRun, Update, ValidatedCall, ValidatedRead, ValidatedRequest,
    ValidatedScan,
};
use crate::averaging::{AveragingStrategy, Merge};
use crate::base::{
    Error, Layout, Limits, MAX_JOB_BYTES, MAX_KEYS, MAX_TIMEOUT, MAX_UNANSWERED_PUSHES, PushId,
    Result, Step, TableName, Tensor, at_most, check_name, check_shape, positive,
};
use crate::hardware::{OneThread, Threads};
use crate::optimizer::Rates;
use crate::protocol::{
    Borrow, Call, Caller, Edit, EditKind, GradientUpdate, Gradients, Manage, Push, Read, Request,
    Return, ReturnedRows, Role, Verdict, check_metrics,
};
use crate::table::{KeysByShard, Table};
use crate::values::{Codec, Compressed, clipping_scale};

/// Turns each call into a [`ValidatedCall`] for the [`Sequencer`](crate::advanced::Sequencer) that made this validator.
#[derive(Clone, Debug)]
pub struct Validator {
    pub(crate) catalog: Catalog,
    pub(crate) limits: Limits,
    /// Set if the server runs rounds.
    pub(crate) merge: Option<Merge>,
    pub(crate) hasher: FixedState,
}

impl Validator {
    /// Checks a call that was made at `now`.
    pub fn validate(&self, call: Call, now: Duration) -> Result<ValidatedCall> {
        self.validate_on(&OneThread, call, now)
    }

    pub(super) fn after_a_push(&self) -> Purpose {
        if self.merge.is_some() { Purpose::NextRound } else { Purpose::Pull }
    }

    /// Like [`validate`](Self::validate), but checks the values of large tensors on `threads`.
    pub fn validate_on(
        &self,
        threads: &dyn Threads,
        call: Call,
        now: Duration,
    ) -> Result<ValidatedCall> {
        let Call { caller, mut request, timeout, group, .. } = call;
        check_name(caller.worker.as_str())?;
        caller.place.check()?;
        at_most("seconds in a timeout", timeout.as_secs(), MAX_TIMEOUT.as_secs())?;
        let is_outdated =
            group.as_ref().is_some_and(|group| self.catalog.schema(&request) != Some(group.schema));
        if let Request::CreateTable(spec) = &mut request {
            (spec.schema.place, spec.schema.home) =
                (caller.place, group.as_ref().and_then(|group| group.home));
        }
        let role = group.map(|group| Box::new(group.role));
        if matches!(role.as_deref(), Some(Role::Stage(_))) {
            // A staged part outlives its call, after which nothing may read the caller's memory.
            let lent = request.tensors_mut().into_iter().filter(|tensor| tensor.is_foreign());
            lent.for_each(Tensor::copy_values);
        }
        let values = GradientCheck { worker: &caller.worker, hasher: &self.hasher, threads };
        let mut check = Check { validator: self, values, caller: &caller, bytes: 0 };
        let request = check.request(request);
        let request = request.map_err(|error| {
            if is_outdated { Error::outdated_on(caller.place.index) } else { error }
        })?;
        let is_refused = matches!(
            request,
            ValidatedRequest::Push { body: Err(_), .. }
                | ValidatedRequest::Edit { body: Err(_), .. }
                | ValidatedRequest::Return { body: Err(_), .. }
        );
        let bytes = if is_refused { 0 } else { check.bytes };
        Ok(ValidatedCall {
            caller,
            request,
            submitted: now,
            deadline: now + timeout,
            bytes,
            role,
            is_outdated,
        })
    }
}

/// The validation of one request.
struct Check<'a> {
    validator: &'a Validator,
    values: GradientCheck<'a>,
    caller: &'a Caller,
    /// The request's size so far.
    bytes: u64,
}

impl Check<'_> {
    fn request(&mut self, request: Request) -> Result<ValidatedRequest> {
        Ok(match request {
            Request::Join { next_sequence } => ValidatedRequest::Join { next_sequence },
            Request::Leave => ValidatedRequest::Leave,
            Request::Heartbeat => ValidatedRequest::Heartbeat,
            Request::CreateTable(spec) => {
                self.add_bytes(spec.bytes())?;
                spec.check(&self.caller.worker)?;
                ValidatedRequest::CreateTable(spec)
            }
            Request::Pull(pull) => ValidatedRequest::Pull {
                reads: self.reads(pull.reads, Purpose::Pull)?,
                step: pull.step,
            },
            Request::Push(push) => {
                let label = PushLabel { id: self.id(push.id)?, step: push.step, task: push.task };
                // A bad push travels on as its error, so that its refusal is remembered and its task is released.
                ValidatedRequest::Push { label, body: self.push(push) }
            }
            Request::Edit(edit) => {
                ValidatedRequest::Edit { id: self.id(edit.id)?, body: self.edit(edit) }
            }
            Request::Scan(scan) => {
                let validated = ValidatedScan::new(self.validator.catalog.scanned(&scan)?, &scan)?;
                self.add_bytes(ValidatedScan::page_bytes(&validated.table, scan.limit))?;
                ValidatedRequest::Scan(validated)
            }
            Request::Manage(Manage { id, action }) => {
                action.check()?;
                ValidatedRequest::Manage { id: self.id(id)?, action }
            }
            Request::OpenView { view, tables } => ValidatedRequest::OpenView { view, tables },
            Request::CloseView(view) => ValidatedRequest::CloseView(view),
            Request::StartJob(job) => {
                at_most("bytes in a job's terms", job.terms.len(), MAX_JOB_BYTES)?;
                at_most("bytes in a job's state", job.state.len(), MAX_JOB_BYTES)?;
                ValidatedRequest::StartJob(job)
            }
            Request::Lease(lease) => {
                at_most("tasks held by one worker", lease.holding.len(), MAX_UNANSWERED_PUSHES)?;
                ValidatedRequest::Lease(lease)
            }
            Request::Borrow(Borrow { task, reads }) => {
                ValidatedRequest::Borrow { task, reads: self.reads(reads, Purpose::Loan)? }
            }
            Request::Return(run) => {
                ValidatedRequest::Return { first: run.first, body: self.trained_run(run) }
            }
            Request::Review(verdict) => ValidatedRequest::Review(self.review(verdict)?),
            Request::Evaluate(evaluation) => {
                AveragingStrategy::Federated.weight(evaluation.weight, None)?;
                check_metrics(&evaluation.metrics)?;
                ValidatedRequest::Evaluate(evaluation)
            }
            Request::Group => ValidatedRequest::Group,
            Request::StopJob { mut cause } => {
                cause.truncate(cause.floor_char_boundary(MAX_JOB_BYTES));
                ValidatedRequest::StopJob { cause }
            }
            Request::Checkpoint => ValidatedRequest::Checkpoint,
            Request::Stats => ValidatedRequest::Stats,
            Request::Promote { .. } | Request::Replicate(_) => {
                return Err(Error::invalid("only a whole server takes part in replication"));
            }
        })
    }

    /// Adds `bytes` to the request's size and enforces the limit. Call this before allocating memory for those bytes.
    fn add_bytes(&mut self, bytes: u64) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        at_most("bytes in a request", self.bytes, self.validator.limits.request_bytes)
    }

    fn id(&self, id: Option<PushId>) -> Result<Option<PushId>> {
        if id.is_some() == self.caller.client.is_some() {
            return Ok(id);
        }
        Err(Error::invalid("a member's push or edit needs an id, and a guest's cannot have one"))
    }

    fn reads(&mut self, reads: Vec<Read>, purpose: Purpose) -> Result<Vec<ValidatedRead>> {
        at_most("reads in a request", reads.len(), self.validator.limits.tables)?;
        let validate = |read: Read| {
            let table = self.validator.catalog.get(&read.table)?;
            self.add_bytes(ValidatedRead::bytes(&table, &read, purpose))?;
            ValidatedRead::new(table, read, purpose)
        };
        reads.into_iter().map(validate).collect()
    }

    fn push(&mut self, push: Push) -> Result<PushBody> {
        let merge = self.validator.merge.unwrap_or_default();
        let weight = self.weight(&push)?;
        if let Some(name) = repeated(push.updates.iter().map(|update| &update.layer_id)) {
            return Err(Error::invalid(format!(
                "a push has two updates for table {name:?}; sum them first"
            )));
        }
        let timestamp = push.updates.iter().filter_map(|update| update.timestamp).max();
        let updates = push.updates.into_iter().map(|update| self.update(update, push.step));
        let updates: Vec<_> = updates.collect::<Result<_>>()?;
        push.max_norm.map_or(Ok(()), |max_norm| positive("max_norm", max_norm))?;
        // A server of a group has only a part of the norm, so the first server clips once it has all parts.
        let max_change = merge.max_change.filter(|_| self.caller.place.is_alone());
        let max_norm = push.max_norm.into_iter().chain(max_change).reduce(f64::min);
        let clip = max_norm.map_or(Ok(1.0), |max_norm| clip(sum_of_squares(&updates), max_norm))?;
        if !(0.0..=1.0).contains(&push.scale) {
            return Err(Error::invalid(format!(
                "a push's scale must be from 0 to 1, got {:?}",
                push.scale
            )));
        }
        let reads = self.reads(push.then_pull, self.validator.after_a_push())?;
        Ok(PushBody {
            updates,
            weight,
            metrics: push.metrics,
            clip: clip * push.scale,
            reads,
            timestamp,
        })
    }

    /// The push's weight in the mean. Also checks its metrics, which that weight applies to.
    fn weight(&self, push: &Push) -> Result<f64> {
        check_metrics(&push.metrics)?;
        match self.validator.merge {
            None if !push.metrics.is_empty() => Err(Error::invalid("only rounds take metrics")),
            Some(_) if push.weight == 0.0 && push.updates.is_empty() && push.metrics.is_empty() => {
                Ok(0.0)
            }
            Some(_) if push.weight == 0.0 => Err(Error::invalid(
                "a push with a weight of 0 sits the round out, so it can have no updates and no metrics",
            )),
            merge => merge.unwrap_or_default().strategy.weight(push.weight, push.compute_time),
        }
    }

    fn update(&mut self, update: GradientUpdate, step: Step) -> Result<Update> {
        let (table, worker) = (self.validator.catalog.get(&update.layer_id)?, &self.caller.worker);
        if (&update.worker_id, update.step) != (worker, step) {
            let problem = format!(
                "the update is from worker {:?} for step {}, but its push is from worker {worker:?} for step {step}",
                update.worker_id, update.step
            );
            return Err(Error::invalid(problem).in_table(&table.name));
        }
        match &table.optimizer {
            Some(optimizer) => {
                update.rates.check(optimizer).map_err(|error| error.in_table(&table.name))?
            }
            None if update.rates == Rates::default() => {}
            None => return Err(table.wrong_kind("given rates")),
        }
        if let Some(merge) = &self.validator.merge {
            check_round_update(merge, &update).map_err(|error| error.in_table(&table.name))?;
        }
        let bytes = update.gradients.bytes();
        let gradients = match update.gradients {
            Gradients::Compressed { keys, values } => self.decompress(&table, keys, &values)?,
            plain => plain,
        };
        let gradient = self.values(table, gradients)?;
        Ok(Update { gradient, version: update.version, rates: update.rates, bytes })
    }

    fn decompress(
        &self,
        table: &Table,
        keys: Option<Arc<[u64]>>,
        values: &Compressed,
    ) -> Result<Gradients> {
        let expected = match (&table.layout, &keys) {
            (Layout::Dense { shape, .. }, None) => shape.clone(),
            (Layout::Rows { width }, Some(keys)) => vec![keys.len(), *width],
            _ => return Err(table.wrong_kind("given these compressed values")),
        };
        check_shape(&table.name, &values.shape, &expected)?;
        let bytes = self.bytes.saturating_add((values.value_count() * table.dtype().size()) as u64);
        at_most("bytes in a request", bytes, self.validator.limits.request_bytes)?;
        let values =
            Tensor::from(values.decompress().map_err(|error| error.in_table(&table.name))?)
                .to_dtype(table.dtype())?;
        Ok(match keys {
            Some(keys) => Gradients::Rows { keys, values },
            None => Gradients::Dense(values),
        })
    }

    fn values(&mut self, table: Arc<Table>, gradients: Gradients) -> Result<Gradient> {
        self.add_bytes(gradients.bytes())?;
        self.values.gradient(table, gradients)
    }

    fn edit(&mut self, edit: Edit) -> Result<EditBody> {
        let (table, mut expected) = (self.validator.catalog.get(&edit.table)?, None);
        let operation = match edit.kind {
            EditKind::Assign(values) => {
                EditOp::Assign(self.values(table.clone(), values)?.into_weights()?)
            }
            EditKind::Overwrite { values, expected: version } => {
                expected = version;
                EditOp::Overwrite(self.values(table.clone(), values)?.into_weights()?)
            }
            EditKind::SetState { keys, states, steps } => {
                at_most("steps of an optimizer", steps, 1 << 60)?;
                self.add_bytes((states.as_bytes().len() + size_of_val(&*keys)) as u64)?;
                EditOp::SetState { states: States::new(&table, keys, states)?, steps }
            }
            EditKind::Delete(keys) if table.is_rows() => {
                at_most("keys in a deletion", keys.len(), MAX_KEYS)?;
                self.add_bytes(size_of_val(&*keys) as u64)?;
                EditOp::Delete(Keys(KeysByShard::new(&keys, table.placement)))
            }
            EditKind::Clear if table.is_rows() => EditOp::Clear,
            EditKind::Delete(_) | EditKind::Clear => return Err(table.wrong_kind("deleted from")),
        };
        Ok(EditBody { table, operation, expected })
    }

    fn trained_run(&mut self, Return { tasks, tables, .. }: Return) -> Result<TrainedRun> {
        if tasks == 0 || repeated(tables.iter().map(|rows| &rows.table)).is_some() {
            return Err(Error::invalid("a return needs at least one task, and each table once"));
        }
        let check = |ReturnedRows { table, version, keys, records }| {
            self.add_bytes((records.as_bytes().len() + size_of_val(&*keys)) as u64)?;
            let records =
                self.values.records(self.validator.catalog.get(&table)?, &keys, records)?;
            Ok((records.with_distinct_keys()?, version))
        };
        Ok(TrainedRun { tasks, tables: tables.into_iter().map(check).collect::<Result<_>>()? })
    }

    fn review(&self, verdict: Verdict) -> Result<Review> {
        let Verdict { task, state, keep, clear, next_tasks } = verdict;
        at_most("bytes in a job's state", state.len(), MAX_JOB_BYTES)?;
        Ok(Review { task, state, effects: self.effects(keep, clear)?, next_tasks })
    }

    fn effects(&self, keep: Vec<TableName>, clear: Vec<TableName>) -> Result<ReviewEffects> {
        let Validator { catalog, limits, .. } = self.validator;
        at_most("tables in a verdict", keep.len().max(clear.len()), limits.tables)?;
        let find = |mut names: Vec<_>| {
            names.sort_unstable();
            names.dedup();
            names.iter().map(|name| catalog.get(name)).collect::<Result<Vec<_>>>()
        };
        let (keep, clear) = (find(keep)?, find(clear)?);
        if let Some(table) = clear.iter().find(|table| !table.is_rows()) {
            return Err(table.wrong_kind("cleared"));
        }
        Ok(ReviewEffects { keep, clear })
    }
}

/// Returns a name that occurs more than once in `names`.
fn repeated<'a>(names: impl Iterator<Item = &'a TableName>) -> Option<&'a TableName> {
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.array_windows().find(|[a, b]| a == b).map(|[name, _]| *name)
}

/// The squared L2 norm of a push's gradients. Buffers are not gradients, and are left out.
fn sum_of_squares(updates: &[Update]) -> f64 {
    let gradients = updates.iter().map(|update| &update.gradient);
    let gradients = gradients.filter(|gradient| gradient.table.optimizer.is_some());
    gradients.map(Gradient::sum_of_squares).sum()
}

/// The factor that clips a push with this squared norm to `max_norm`.
pub(crate) fn clip(sum_of_squares: f64, max_norm: f64) -> Result<f64> {
    if !sum_of_squares.is_finite() {
        return Err(Error::invalid(
            "the push's norm overflows, so it cannot be clipped; nothing was applied",
        ));
    }
    Ok(clipping_scale(sum_of_squares.sqrt(), max_norm))
}

/// Refuses an update that would bypass the defences of a robust `merge`, or that the merge would reduce to zeros.
fn check_round_update(merge: &Merge, update: &GradientUpdate) -> Result<()> {
    let is_sparse = matches!(&update.gradients, Gradients::Compressed { values, .. } if values.codec == Codec::Sparse);
    let problem = if update.rates != Rates::default() {
        "in rounds an update cannot set the outer optimizer's rates; a guest can alter the table's optimizer"
            .into()
    } else if is_sparse && merge.strategy.is_robust() && merge.strategy.faulty().is_none() {
        format!(
            "the {} of top-k updates is nearly always 0; use another codec, or multi-Krum",
            merge.strategy
        )
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}
