//! Validates a call against the whole tables, and splits it into one part for each server.

use std::sync::Arc;
use std::time::Duration;

use super::Routing;
use super::merge::Gather;
use super::routing::{End, Parts};
use crate::base::{DType, Error, Result, TableName, Task, Tensor, Version, WorkerId};
use crate::protocol::{
    Call, Caller, Edit, EditKind, GradientUpdate, Gradients, Pull, Push, Read, Request, Scan,
    Stage, TableAction,
};
use crate::table::{Table, TableSpec};
use crate::validate::ValidatedRequest;
use crate::values::{Codec, Compression};

impl Routing {
    /// Returns the requests to send first, those to send once the first have succeeded, and how to merge the answers.
    pub(super) fn split(&self, call: Call) -> Result<(Parts, Parts, End)> {
        let numbered = |requests: Vec<Request>| requests.into_iter().enumerate().collect::<Parts>();
        let (parts, end) = match call.request {
            Request::CreateTable(spec) => {
                spec.check(&call.caller.worker)?;
                // The first server goes alone, so that a conflicting schema is refused before any other server creates
                // the table.
                let mut first = numbered(self.split_table(&spec));
                let others = first.split_off(1);
                return Ok((first, others, End::Create(spec.schema.into())));
            }
            Request::Push(push) => {
                let has_task = push.task.is_some();
                let (parts, gathers) = self.split_push(&call.caller, push)?;
                let mut parts = numbered(parts);
                // The first server's part marks the task as done, so it is sent last.
                let last = parts.drain(..usize::from(has_task)).collect();
                return Ok((parts, last, End::Write(gathers)));
            }
            Request::Pull(Pull { reads, step }) => {
                let (parts, gathers) = self.split_reads(reads)?;
                let parts = parts.into_iter().map(|reads| Request::Pull(Pull { reads, step }));
                (numbered(parts.collect()), End::Read(gathers))
            }
            Request::Edit(edit) => {
                (numbered(self.split_edit(&call.caller, &edit)?), End::Write(Vec::new()))
            }
            Request::Manage(manage) => {
                let end = match manage.action {
                    TableAction::Drop(_)
                    | TableAction::Rename(..)
                    | TableAction::DropSnapshot(_) => End::Removal,
                    TableAction::Alter(..) | TableAction::Snapshot(_) | TableAction::Restore(_) => {
                        End::Manage
                    }
                };
                (numbered(vec![Request::Manage(manage); self.place.count]), end)
            }
            Request::Scan(scan) => {
                let (server, cursor) =
                    scan.cursor.map_or((0, None), |cursor| cursor.split_server(self.place.group));
                if server >= self.place.count {
                    return Err(Error::ForeignCursor { table: scan.table });
                }
                (vec![(server, Request::Scan(Scan { cursor, ..scan }))], End::Page(server))
            }
            Request::Borrow(_) | Request::Return(_) => {
                return Err(Error::invalid("several servers do not lend their tables"));
            }
            request @ Request::Review(_) => (vec![(0, request)], End::Review),
            request @ (Request::StartJob(_)
            | Request::Lease(_)
            | Request::StopJob { .. }
            | Request::Follow(_)) => (vec![(0, request)], End::Merge),
            request @ (Request::Join { .. }
            | Request::Leave
            | Request::Heartbeat
            | Request::OpenView { .. }
            | Request::CloseView(_)
            | Request::Checkpoint
            | Request::Stats) => {
                if let (Request::Leave, Some(client)) = (&request, call.caller.client) {
                    self.progress.lock().jobs.remove(&client);
                }
                (numbered(vec![request; self.place.count]), End::Merge)
            }
        };
        Ok((parts, Vec::new(), end))
    }

    fn split_table(&self, TableSpec { schema, initial }: &TableSpec) -> Vec<Request> {
        let part = |place| {
            let initial = initial.as_ref().map(|whole| whole.slice(schema.range(place)));
            Request::CreateTable(TableSpec { schema: schema.clone(), initial })
        };
        self.place.all().map(part).collect()
    }

    /// Every server gets every update, even if its part is empty, so that all servers count the same steps.
    fn split_push(&self, caller: &Caller, mut push: Push) -> Result<(Vec<Request>, Vec<Gather>)> {
        let reads = std::mem::take(&mut push.then_pull);
        let ValidatedRequest::Push { body, .. } =
            self.check(caller, Request::Push(push.clone()))?
        else {
            unreachable!("a push stays a push")
        };
        let (body, (reads, gathers)) = (body?, self.split_reads(reads)?);
        let updates = std::mem::take(&mut push.updates);
        let part = |then_pull| Push { max_norm: None, scale: body.clip, then_pull, ..push.clone() };
        let mut parts: Vec<_> = reads.into_iter().map(part).collect();
        if let Some(task) = push.task {
            let job =
                caller.client.and_then(|client| self.progress.lock().jobs.get(&client).copied());
            let job =
                job.ok_or_else(|| Error::TaskNotHeld { worker: caller.worker.clone(), task })?;
            let task = Task { stage: Stage::serial(job, task.stage), ..task };
            parts[1..].iter_mut().for_each(|part| part.task = Some(task));
        }
        for (update, checked) in updates.iter().zip(&body.updates) {
            let (table, values) = (&checked.gradient.table, checked.gradient.whole());
            let pieces = self.split_values(table, update.gradients.keys(), values);
            let versions =
                self.split_version(&update.version, &update.layer_id, &update.worker_id)?;
            for ((part, piece), version) in parts.iter_mut().zip(pieces).zip(versions) {
                let gradients = match &update.gradients {
                    Gradients::Compressed { values, .. } => recode(&piece, values.codec)?,
                    Gradients::Dense(_) | Gradients::Rows { .. } => piece,
                };
                part.updates.push(GradientUpdate { gradients, version, ..update.clone() });
            }
        }
        Ok((parts.into_iter().map(Request::Push).collect(), gathers))
    }

    fn split_version(
        &self,
        version: &Version,
        table: &TableName,
        worker: &WorkerId,
    ) -> Result<Vec<Version>> {
        match version.servers() {
            Some(servers) if servers.len() == self.place.count => Ok(servers.into()),
            None if version.epoch().is_none() => Ok(vec![version.clone(); self.place.count]),
            _ => Err(Error::ForeignVersion { table: table.clone(), worker: worker.clone() }),
        }
    }

    fn split_edit(&self, caller: &Caller, edit: &Edit) -> Result<Vec<Request>> {
        let ValidatedRequest::Edit { body, .. } =
            self.check(caller, Request::Edit(edit.clone()))?
        else {
            unreachable!("an edit stays an edit")
        };
        let table = body?.table;
        let kinds: Vec<_> = match &edit.kind {
            EditKind::Assign(
                whole @ (Gradients::Dense(values) | Gradients::Rows { values, .. }),
            ) => self
                .split_values(&table, whole.keys(), values)
                .into_iter()
                .map(EditKind::Assign)
                .collect(),
            EditKind::Overwrite {
                values: whole @ (Gradients::Dense(values) | Gradients::Rows { values, .. }),
                expected,
            } => {
                let versions = expected
                    .as_ref()
                    .map(|version| self.split_version(version, &edit.table, &caller.worker));
                let mut versions = versions.transpose()?.into_iter().flatten();
                let parts = self.split_values(&table, whole.keys(), values).into_iter();
                parts
                    .map(|values| EditKind::Overwrite { values, expected: versions.next() })
                    .collect()
            }
            EditKind::Delete(keys) => {
                self.positions(keys).iter().map(|own| EditKind::Delete(pick(keys, own))).collect()
            }
            kind => vec![kind.clone(); self.place.count],
        };
        Ok(kinds.into_iter().map(|kind| Request::Edit(Edit { kind, ..edit.clone() })).collect())
    }

    /// Returns each server's reads, and for each original read how to reassemble the answers.
    fn split_reads(&self, reads: Vec<Read>) -> Result<(Vec<Vec<Read>>, Vec<Gather>)> {
        let (mut parts, mut gathers) = (vec![Vec::new(); self.place.count], Vec::new());
        for mut read in reads {
            let (table, spare) = (self.validator.catalog.get(&read.table)?, read.spare.take());
            if table.is_rows() != read.keys.is_some() {
                let attempt = if table.is_rows() { "read without keys" } else { "read by keys" };
                return Err(table.wrong_kind(attempt));
            }
            let positions = read.keys.as_ref().map(|keys| self.positions(keys));
            for (server, part) in parts.iter_mut().enumerate() {
                let keys = read.keys.as_ref().zip(positions.as_ref());
                let keys = keys.map(|(keys, positions)| pick(keys, &positions[server]));
                part.push(Read { keys, ..read.clone() });
            }
            gathers.push(Gather { table, positions, spare });
        }
        Ok((parts, gathers))
    }

    /// Splits `values` among the servers. The parts of a dense tensor share its memory.
    fn split_values(&self, table: &Table, keys: Option<&[u64]>, values: &Tensor) -> Vec<Gradients> {
        let Some(keys) = keys else {
            let ranges = self.place.all().map(|place| table.schema.range(place));
            return ranges.map(|range| values.slice(range).into()).collect();
        };
        let (rows, width): (&[f32], _) =
            (bytemuck::cast_slice(values.as_bytes()), table.record_len());
        let part = |own: &Vec<usize>| {
            let mut values = Vec::with_capacity(own.len() * width);
            for position in own {
                values.extend_from_slice(&rows[position * width..][..width]);
            }
            Gradients::rows(pick(keys, own), values)
        };
        self.positions(keys).iter().map(part).collect()
    }

    /// For each server, the indices in `keys` of the keys that it holds.
    fn positions(&self, keys: &[u64]) -> Vec<Vec<usize>> {
        let mut positions = vec![Vec::new(); self.place.count];
        for (position, &key) in keys.iter().enumerate() {
            positions[self.place.holder(key)].push(position);
        }
        positions
    }

    fn check(&self, caller: &Caller, request: Request) -> Result<ValidatedRequest> {
        let call = Call::new(caller.clone(), request, Duration::ZERO);
        Ok(self.validator.validate(call, Duration::ZERO)?.request)
    }
}

fn pick(keys: &[u64], positions: &[usize]) -> Arc<[u64]> {
    positions.iter().map(|&position| keys[position]).collect()
}

/// Compresses one server's part of a decompressed gradient with the original codec. This is lossless, except that
/// `Int8` rounds again where its blocks no longer start at the same values.
fn recode(part: &Gradients, codec: Codec) -> Result<Gradients> {
    let (Gradients::Dense(values) | Gradients::Rows { values, .. }) = part else {
        unreachable!("parts are cut from plain values")
    };
    let compression = match codec {
        Codec::F16 => Compression::F16,
        Codec::BF16 => Compression::BF16,
        Codec::Int8 => Compression::Int8,
        // Top-k omits zeros, so this sends only the values that the original had.
        Codec::Sparse => Compression::TopK(1.0),
    };
    let values = compression.compress(&mut values.to_dtype(DType::F32)?.into_vec()?)?;
    Ok(Gradients::Compressed { keys: part.keys().map(Into::into), values })
}
