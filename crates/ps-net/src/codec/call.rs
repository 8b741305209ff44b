//! Converts a call to its protobuf message and payload, and back.

use std::time::{Duration, UNIX_EPOCH};

use ps_core::advanced::GroupCall;
use ps_core::{
    Call, Caller, ClientId, Codec, Compressed, Edit, EditKind, Error, Evaluation, GradientUpdate,
    Gradients, JobSpec, Layout, Lease, Manage, Optimizer, Place, Pull, Push, Read, Request, Result,
    Scan, Step, TableAction, TableOptions, TableSpec, Tensor, Verdict, WorkerId,
};

use super::fields::{from_json, into_all, names, optional_json, required, to_json};
use super::proto::call::Request as Wire;
use super::proto::gradients::{Compression, compression};
use super::proto::{Empty, edit, table};
use super::{Packer, Unpacker, nanoseconds, proto};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);
const CODECS: [(compression::Codec, Codec); 4] = [
    (compression::Codec::F16, Codec::F16),
    (compression::Codec::Bf16, Codec::BF16),
    (compression::Codec::Int8, Codec::Int8),
    (compression::Codec::Sparse, Codec::Sparse),
];

/// A call that is ready to be sent.
#[derive(Debug)]
pub(crate) struct Encoded {
    /// The call's message, whose id and timeout are not set yet.
    pub(crate) head: proto::Call,
    pub(crate) payload: Packer,
    /// For each read, the tensor that the caller offered to receive the answer in.
    pub(crate) spares: Vec<Option<Tensor>>,
    /// Whether the call is safe to resend. A guest's write has no id to deduplicate it by, so resending it would break the
    /// promise that a push applies once.
    pub(crate) is_repeatable: bool,
}

pub(crate) fn encode(
    caller: &Caller,
    request: Request,
    group: Option<&GroupCall>,
) -> Result<Encoded> {
    let head = proto::Call {
        worker: caller.worker.to_string(),
        client: caller.client.map(|client| client.0),
        place: Some(caller.place).filter(|place| *place != Place::default()).map(Into::into),
        ..proto::Call::default()
    };
    let mut call =
        Encoded { head, payload: Packer::default(), spares: Vec::new(), is_repeatable: true };
    call.head.request = Some(call.request(request)?);
    call.head.group = group.map(to_json).transpose()?.map(|json| call.payload.bytes(json));
    call.is_repeatable = group
        .and_then(GroupCall::is_repeatable)
        .unwrap_or(caller.client.is_some() || !writes(&call.head));
    call.head.arrays = std::mem::take(&mut call.payload.arrays);
    Ok(call)
}

impl Encoded {
    fn request(&mut self, request: Request) -> Result<Wire> {
        Ok(match request {
            Request::Join { next_sequence } => Wire::Join(proto::Join { next_sequence }),
            Request::Leave => Wire::Leave(Empty {}),
            Request::Heartbeat => Wire::Heartbeat(Empty {}),
            Request::CreateTable(spec) => Wire::CreateTable(self.table(&spec)?),
            Request::Pull(pull) => Wire::Pull(proto::Pull {
                reads: self.reads(pull.reads),
                step: pull.step.map(|step| step.0),
            }),
            Request::Push(push) => Wire::Push(self.push(push)?),
            Request::Edit(edit) => Wire::Edit(proto::Edit {
                id: edit.id.map(Into::into),
                table: edit.table.to_string(),
                kind: Some(self.edit(edit.kind)?),
            }),
            Request::Manage(Manage { id, action, .. }) => {
                // Checked on the client, since JSON cannot carry a non-finite option for the server to refuse.
                action.check()?;
                Wire::Manage(proto::Manage {
                    id: id.map(Into::into),
                    action_json: to_json(&action)?,
                })
            }
            Request::OpenView { view, tables } => Wire::OpenView(proto::View {
                number: view,
                all: tables.is_none(),
                tables: names(&tables.unwrap_or_default()),
            }),
            Request::CloseView(view) => Wire::CloseView(view),
            Request::Scan(scan) => Wire::Scan(proto::Scan {
                table: scan.table.to_string(),
                cursor: scan.cursor.map(Into::into),
                limit: scan.limit as u64,
                only_diverged: scan.only_diverged,
                view: scan.view,
                with_state: scan.with_state,
            }),
            Request::StartJob(job) => Wire::StartJob(proto::Job {
                terms: job.terms,
                tasks: job.tasks,
                stages: Some(job.stages),
                state: job.state.to_vec(),
            }),
            Request::Lease(Lease { holding, wait, .. }) => {
                Wire::Lease(proto::Lease { holding: into_all(holding), wait })
            }
            Request::Review(verdict) => Wire::Review(proto::Verdict {
                task: Some(verdict.task.into()),
                state: verdict.state.to_vec(),
                keep: names(&verdict.keep),
                clear: names(&verdict.clear),
                next_tasks: verdict.next_tasks,
            }),
            Request::Evaluate(Evaluation { step, weight, metrics, .. }) => {
                Wire::Evaluate(proto::Evaluation {
                    step: step.0,
                    weight,
                    metrics: metrics.into_iter().collect(),
                })
            }
            Request::StopJob { cause } => Wire::StopJob(cause),
            Request::Group => Wire::GroupOnly(Empty {}),
            Request::Checkpoint => Wire::Checkpoint(Empty {}),
            Request::Stats => Wire::Stats(Empty {}),
            Request::Promote { force } => Wire::Promote(proto::Promote { force }),
            Request::Replicate(call) => Wire::Replicate(self.payload.bytes(to_json(&call)?)),
            _ => return Err(unsupported()),
        })
    }

    fn edit(&mut self, kind: EditKind) -> Result<edit::Kind> {
        Ok(match kind {
            EditKind::Assign(values) => edit::Kind::Assign(self.gradients(values)?),
            EditKind::Overwrite { values, expected } => edit::Kind::Overwrite(edit::Overwrite {
                values: Some(self.gradients(values)?),
                expected: expected.map(Into::into),
            }),
            EditKind::SetState { keys, states, steps } => edit::Kind::SetState(edit::State {
                keys: self.payload.keys(keys),
                states: self.payload.tensor(states),
                steps,
            }),
            EditKind::Delete(keys) => edit::Kind::Delete(self.payload.keys(keys)),
            EditKind::Clear => edit::Kind::Clear(Empty {}),
            _ => return Err(unsupported()),
        })
    }

    fn table(&mut self, spec: &TableSpec) -> Result<proto::Table> {
        // Checked on the client, since JSON cannot carry a non-finite option for the server to refuse.
        spec.optimizer().map_or(Ok(()), Optimizer::check)?;
        let contents = match (spec.layout(), spec.initial()) {
            (Layout::Rows { width }, _) => table::Contents::Rows(table::Rows {
                width: width as u64,
                init_json: Some(to_json(&spec.row_init())?),
            }),
            (_, initial) => table::Contents::Initial(
                self.payload.tensor(initial.ok_or_else(unsupported)?.clone()),
            ),
        };
        let (options, mut with_own_fields) = (spec.options(), TableOptions::default());
        with_own_fields.expire_after = options.expire_after;
        Ok(proto::Table {
            name: spec.name().to_string(),
            optimizer_json: spec.optimizer().map(to_json).transpose()?,
            contents: Some(contents),
            expire_after: options.expire_after,
            options_json: (options != with_own_fields).then(|| to_json(&options)).transpose()?,
            whole_shape: match spec.layout() {
                Layout::Dense { shape, .. } | Layout::Buffer { shape, .. }
                    if self.head.place.is_some() =>
                {
                    shape.into_iter().map(|side| side as u64).collect()
                }
                _ => Vec::new(),
            },
        })
    }

    fn reads(&mut self, reads: Vec<Read>) -> Vec<proto::Read> {
        let read = |Read { table, keys, kept, lookup, rounded, at_least, spare, .. }| {
            self.spares.push(spare);
            proto::Read {
                table: table.to_string(),
                keys: keys.map(|keys| self.payload.keys(keys)),
                kept,
                lookup,
                at_least,
                rounded,
                held: Vec::new(),
            }
        };
        reads.into_iter().map(read).collect()
    }

    fn push(&mut self, push: Push) -> Result<proto::Push> {
        let update = |update: GradientUpdate| {
            let GradientUpdate { worker_id, layer_id, step, rates, timestamp, .. } = update;
            // The wire names the worker and the step once, for the whole push.
            if (worker_id.as_str(), step) != (&self.head.worker, push.step) {
                return Err(Error::invalid(format!(
                    "table {layer_id:?}: the update is from worker {worker_id:?} for step {step}, but its push is from worker {:?} for step {}",
                    self.head.worker, push.step
                )));
            }
            Ok(proto::Update {
                table: layer_id.to_string(),
                gradients: Some(self.gradients(update.gradients)?),
                version: Some(update.version.into()),
                learning_rate: rates.learning_rate,
                momentum: rates.momentum,
                weight_decay: rates.weight_decay,
                timestamp_nanoseconds: timestamp
                    .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
                    .map(nanoseconds),
            })
        };
        Ok(proto::Push {
            id: push.id.map(Into::into),
            step: push.step.0,
            updates: push.updates.into_iter().map(update).collect::<Result<_>>()?,
            weight: Some(push.weight),
            compute_nanoseconds: push.compute_time.map(nanoseconds),
            max_norm: push.max_norm,
            scale: Some(push.scale),
            metrics: push.metrics.into_iter().collect(),
            task: push.task.map(Into::into),
            then_pull: self.reads(push.then_pull),
        })
    }

    fn gradients(&mut self, gradients: Gradients) -> Result<proto::Gradients> {
        let (keys, values, compression) = match gradients {
            Gradients::Dense(values) => (None, self.payload.tensor(values), None),
            Gradients::Rows { keys, values } => (Some(keys), self.payload.tensor(values), None),
            Gradients::Compressed { keys, values: Compressed { codec, shape, bytes } } => {
                let (tag, _) = CODECS
                    .into_iter()
                    .find(|(_, known)| *known == codec)
                    .ok_or_else(unsupported)?;
                let shape = shape.into_iter().map(|side| side as u64).collect();
                (keys, self.payload.bytes(bytes), Some(Compression { codec: tag.into(), shape }))
            }
            _ => return Err(unsupported()),
        };
        Ok(proto::Gradients { values, keys: keys.map(|keys| self.payload.keys(keys)), compression })
    }
}

pub(super) fn unsupported() -> Error {
    Error::invalid("this version of the wire cannot carry that")
}

/// Whether a client with a read-only token may make this call, as far as its head shows.
pub(crate) fn only_reads(head: &proto::Call) -> bool {
    head.client.is_none()
        && matches!(
            head.request,
            Some(
                Wire::Pull(_)
                    | Wire::Scan(_)
                    | Wire::OpenView(_)
                    | Wire::CloseView(_)
                    | Wire::GroupOnly(_)
                    | Wire::Replicate(_)
                    | Wire::Stats(_)
            )
        )
}

/// Whether the call is a push, an edit or an action on whole tables.
pub(crate) fn writes(head: &proto::Call) -> bool {
    matches!(head.request, Some(Wire::Push(_) | Wire::Edit(_) | Wire::Manage(_)))
}

/// Whether the call must get past calls that wait for room: a heartbeat, or the log of a group, which may make that room.
pub(crate) fn is_urgent(head: &proto::Call) -> bool {
    matches!(head.request, Some(Wire::Heartbeat(_) | Wire::GroupOnly(_)))
}

/// Whether the call must not wait for memory, since the calls that hold the memory may be waiting for this one.
pub(crate) fn frees_memory(head: &proto::Call) -> bool {
    is_urgent(head) || matches!(head.request, Some(Wire::Replicate(_) | Wire::Promote(_)))
}

pub(crate) fn timeout(head: &proto::Call) -> Duration {
    head.timeout_nanoseconds.map_or(DEFAULT_TIMEOUT, Duration::from_nanos)
}

pub(crate) fn caller(head: &proto::Call) -> Caller {
    let mut caller = Caller::guest(head.worker.as_str());
    caller.client = head.client.map(ClientId);
    caller.place = head.place.map(Into::into).unwrap_or_default();
    caller
}

pub(crate) fn decode(head: proto::Call, arrays: &mut Unpacker) -> Result<Call> {
    let (caller, timeout) = (caller(&head), timeout(&head));
    let request = match required(head.request, "request that this server knows")? {
        Wire::Join(proto::Join { next_sequence }) => Request::Join { next_sequence },
        Wire::Leave(_) => Request::Leave,
        Wire::Heartbeat(_) => Request::Heartbeat,
        Wire::CreateTable(table) => {
            Request::CreateTable(decode_table(table, caller.place, arrays)?)
        }
        Wire::Pull(proto::Pull { reads, step }) => {
            let mut pull = Pull::new(decode_reads(reads, arrays)?);
            pull.step = step.map(Step);
            Request::Pull(pull)
        }
        Wire::Push(push) => Request::Push(decode_push(push, &caller.worker, arrays)?),
        Wire::Edit(proto::Edit { id, table, kind }) => {
            let mut edit = Edit::clear(table);
            edit.id = id.map(Into::into);
            edit.kind = match required(kind, "kind of edit")? {
                edit::Kind::Assign(values) => EditKind::Assign(decode_gradients(values, arrays)?),
                edit::Kind::Overwrite(edit::Overwrite { values, expected }) => {
                    EditKind::Overwrite {
                        values: decode_gradients(required(values, "values")?, arrays)?,
                        expected: expected.map(Into::into),
                    }
                }
                edit::Kind::SetState(edit::State { keys, states, steps }) => EditKind::SetState {
                    keys: arrays.keys(keys)?,
                    states: arrays.tensor(states)?,
                    steps,
                },
                edit::Kind::Delete(keys) => EditKind::Delete(arrays.keys(keys)?),
                edit::Kind::Clear(_) => EditKind::Clear,
            };
            Request::Edit(edit)
        }
        Wire::Manage(proto::Manage { id, action_json }) => {
            let mut manage = Manage::from(from_json::<TableAction>(&action_json, "action_json")?);
            manage.id = id.map(Into::into);
            Request::Manage(manage)
        }
        Wire::OpenView(proto::View { number, tables, all }) => {
            Request::OpenView { view: number, tables: (!all).then(|| into_all(tables)) }
        }
        Wire::CloseView(view) => Request::CloseView(view),
        Wire::Scan(proto::Scan { table, cursor, limit, only_diverged, view, with_state }) => {
            let mut scan = Scan::new(table, cursor.map(Into::into), limit as usize);
            (scan.only_diverged, scan.view, scan.with_state) = (only_diverged, view, with_state);
            Request::Scan(scan)
        }
        Wire::StartJob(proto::Job { terms, tasks, stages, state }) => {
            let mut job = JobSpec::new(terms, tasks, state);
            job.stages = stages.unwrap_or(job.stages);
            Request::StartJob(job)
        }
        Wire::Lease(proto::Lease { holding, wait }) => {
            Request::Lease(Lease::new(into_all(holding), wait))
        }
        Wire::Review(proto::Verdict { task, state, keep, clear, next_tasks }) => {
            let mut verdict = Verdict::new(required(task, "task")?.into(), state, next_tasks);
            (verdict.keep, verdict.clear) = (into_all(keep), into_all(clear));
            Request::Review(verdict)
        }
        Wire::Evaluate(proto::Evaluation { step, weight, metrics }) => {
            Request::Evaluate(Evaluation::new(Step(step), weight, metrics.into_iter().collect()))
        }
        Wire::StopJob(cause) => Request::StopJob { cause },
        Wire::GroupOnly(_) => Request::Group,
        Wire::Checkpoint(_) => Request::Checkpoint,
        Wire::Stats(_) => Request::Stats,
        Wire::Promote(proto::Promote { force }) => Request::Promote { force },
        Wire::Replicate(call) => Request::Replicate(arrays.json(call)?),
    };
    let mut call = Call::new(caller, request, timeout);
    call.group = head.group.map(|group| arrays.json(group)).transpose()?;
    Ok(call)
}

fn decode_table(table: proto::Table, place: Place, arrays: &mut Unpacker) -> Result<TableSpec> {
    let optimizer: Option<Optimizer> = optional_json(table.optimizer_json, "optimizer_json")?;
    let spec = match (required(table.contents, "contents")?, optimizer) {
        (table::Contents::Initial(values), Some(optimizer)) => {
            TableSpec::dense(table.name, arrays.tensor(values)?, optimizer)
        }
        (table::Contents::Initial(values), None) => {
            TableSpec::buffer(table.name, arrays.tensor(values)?)
        }
        (table::Contents::Rows(table::Rows { width, init_json }), optimizer) => {
            let init = optional_json(init_json, "init_json")?.unwrap_or_default();
            let optimizer = required(optimizer, "optimizer for its rows")?;
            TableSpec::rows(table.name, width as usize, init, optimizer)
        }
    };
    let whole = table.whole_shape.into_iter().map(|side| side as usize).collect();
    let spec = if place.is_alone() { spec } else { spec.part_of(whole) };
    let options = optional_json(table.options_json, "options_json")?.unwrap_or_default();
    Ok(table.expire_after.into_iter().fold(spec.with_options(options), TableSpec::expire_after))
}

/// The reads of a pull or a push.
pub(crate) fn reads_mut(head: &mut proto::Call) -> &mut [proto::Read] {
    match &mut head.request {
        Some(Wire::Pull(pull)) => &mut pull.reads,
        Some(Wire::Push(push)) => &mut push.then_pull,
        _ => &mut [],
    }
}

fn decode_reads(reads: Vec<proto::Read>, arrays: &mut Unpacker) -> Result<Vec<Read>> {
    let read = |proto::Read { table, keys, kept, lookup, at_least, rounded, held: _ }| {
        let mut read = Read::dense(table);
        read.keys = keys.map(|keys| arrays.keys(keys)).transpose()?;
        (read.kept, read.lookup, read.at_least, read.rounded) = (kept, lookup, at_least, rounded);
        Ok(read)
    };
    reads.into_iter().map(read).collect()
}

fn decode_push(wire: proto::Push, worker: &WorkerId, arrays: &mut Unpacker) -> Result<Push> {
    let mut push = Push::new(Step(wire.step), []);
    for update in wire.updates {
        let gradients = decode_gradients(required(update.gradients, "gradients")?, arrays)?;
        let version = required(update.version, "version")?;
        let mut decoded = GradientUpdate::new(worker, update.table, gradients, push.step, version);
        let rates = &mut decoded.rates;
        (rates.learning_rate, rates.momentum, rates.weight_decay) =
            (update.learning_rate, update.momentum, update.weight_decay);
        decoded.timestamp =
            update.timestamp_nanoseconds.map(|time| UNIX_EPOCH + Duration::from_nanos(time));
        push.updates.push(decoded);
    }
    (push.id, push.task) = (wire.id.map(Into::into), wire.task.map(Into::into));
    (push.weight, push.max_norm) = (wire.weight.unwrap_or(push.weight), wire.max_norm);
    push.metrics = wire.metrics.into_iter().collect();
    push.scale = wire.scale.unwrap_or(push.scale);
    push.compute_time = wire.compute_nanoseconds.map(Duration::from_nanos);
    Ok(push.then_pull(decode_reads(wire.then_pull, arrays)?))
}

fn decode_gradients(wire: proto::Gradients, arrays: &mut Unpacker) -> Result<Gradients> {
    let (values, keys) =
        (arrays.tensor(wire.values)?, wire.keys.map(|keys| arrays.keys(keys)).transpose()?);
    Ok(match (wire.compression, keys) {
        (None, None) => Gradients::Dense(values),
        (None, Some(keys)) => Gradients::Rows { keys, values },
        (Some(Compression { codec, shape }), keys) => {
            let known = CODECS.into_iter().find(|(tag, _)| i32::from(*tag) == codec);
            let (_, codec) = required(known, "codec that this server knows")?;
            let shape = shape.into_iter().map(|side| side as usize).collect();
            let bytes = values.as_slice::<u8>()?.into();
            Gradients::Compressed { keys, values: Compressed { codec, shape, bytes } }
        }
    })
}
