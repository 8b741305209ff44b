//! Bounds the memory that a request will take, before any of it is allocated.

use super::read::Purpose;
use super::{ValidatedRead, ValidatedScan, Validator};
use crate::base::{DType, MAX_ROW_WIDTH, TableName};
use crate::memory::Memory;
use crate::protocol::{Borrow, Edit, EditKind, Gradients, Pull, Read, Request};
use crate::table::Table;

/// The bookkeeping for one table's part of a request and its response.
const PART_BYTES: u64 = 1024;
/// The overhead of each key that is read: its route, its slot, and whether it was found.
const READ_KEY_BYTES: u64 = 48;
/// The overhead of each key that is written: that of a read, plus the structures that find repeated keys.
const WRITTEN_KEY_BYTES: u64 = 96;

/// The memory of one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The bytes of the values that arrived with the request. Whoever received them has counted them already.
    pub sent: u64,
    /// The most bytes that the server allocates for the request: answers, scratch space and new rows.
    pub work: u64,
    /// The most bytes that the server allocates once for all pushes of a round: their merge, and the model that answers them.
    pub shared: u64,
}

impl Validator {
    /// Bounds the memory of `request`. Parts that name an unknown table count nothing, since validation refuses them.
    pub fn footprint(&self, request: &Request) -> Footprint {
        let mut tally = Tally { validator: self, sum: Footprint::default() };
        match request {
            Request::CreateTable(spec) => {
                let is_new = self.catalog.get(spec.name()).is_err();
                let len = spec.schema.record_len().clamp(1, MAX_ROW_WIDTH);
                let state =
                    spec.optimizer().map_or(0, |optimizer| optimizer.state_len(len).div_ceil(len));
                tally.add(spec.bytes(), if is_new { spec.bytes() * (1 + state as u64) } else { 0 })
            }
            Request::Pull(Pull { reads, .. }) => tally.reads(reads, Purpose::Pull),
            Request::Borrow(Borrow { reads, .. }) => tally.reads(reads, Purpose::Loan),
            Request::Push(push) => {
                push.updates
                    .iter()
                    .for_each(|update| tally.write(&update.layer_id, &update.gradients));
                tally.reads(&push.then_pull, self.after_a_push());
            }
            Request::Edit(Edit {
                table,
                kind: EditKind::Assign(values) | EditKind::Overwrite { values, .. },
                ..
            }) => tally.write(table, values),
            Request::Edit(Edit {
                table, kind: EditKind::SetState { keys, states, .. }, ..
            }) => tally.with_table(table, |table| {
                let rows = if table.is_rows() { keys.len() as u64 } else { 0 };
                let work = keys.len() as u64 * WRITTEN_KEY_BYTES + table.most_working_bytes(rows);
                Footprint { sent: states.as_bytes().len() as u64, work, shared: 0 }
            }),
            Request::Edit(Edit { kind: EditKind::Delete(keys), .. }) => {
                tally.add(0, keys.len() as u64 * READ_KEY_BYTES)
            }
            Request::Return(run) => run
                .tables
                .iter()
                .for_each(|rows| tally.add(0, rows.keys.len() as u64 * WRITTEN_KEY_BYTES)),
            Request::Scan(scan) => {
                let table = self.catalog.scanned(scan);
                let page = table.map_or(0, |table| ValidatedScan::page_bytes(&table, scan.limit));
                tally.add(0, 2 * page)
            }
            // Statistics count as a small request, so that a server at its memory limit can still report what fills it.
            Request::Stats | Request::OpenView { .. } => tally.add(
                0,
                (self.catalog.len() as u64 * PART_BYTES).min(Memory::SMALL_REQUEST_BYTES / 2),
            ),
            Request::Edit(Edit { kind: EditKind::Clear, .. })
            | Request::Join { .. }
            | Request::Leave
            | Request::Manage(_)
            | Request::CloseView(_)
            | Request::Heartbeat
            | Request::StartJob(_)
            | Request::Lease(_)
            | Request::Evaluate(_)
            | Request::Review(_)
            | Request::Group
            | Request::StopJob { .. }
            | Request::Promote { .. }
            | Request::Replicate(_)
            | Request::Checkpoint => {}
        }
        tally.sum
    }
}

struct Tally<'a> {
    validator: &'a Validator,
    sum: Footprint,
}

impl Tally<'_> {
    fn add(&mut self, sent: u64, work: u64) {
        self.sum.sent += sent;
        self.sum.work = self.sum.work.saturating_add(work).saturating_add(PART_BYTES);
    }

    fn with_table(&mut self, name: &TableName, measure: impl FnOnce(&Table) -> Footprint) {
        if let Ok(part) = self.validator.catalog.get(name).map(|table| measure(&table)) {
            self.add(part.sent, part.work);
            self.sum.shared += part.shared;
        }
    }

    fn reads(&mut self, reads: &[Read], purpose: Purpose) {
        for read in reads {
            self.with_table(&read.table, |table| {
                let bytes = ValidatedRead::bytes(table, read, purpose);
                if purpose.shares(read) {
                    return Footprint { shared: bytes, ..Footprint::default() };
                }
                let keys = read.keys.as_ref().map_or(0, |keys| keys.len());
                let is_in_callers_memory = read.spare.as_ref().is_some_and(|spare| {
                    spare.is_foreign() && spare.as_bytes().len() as u64 == bytes
                });
                let answer = if is_in_callers_memory { 0 } else { bytes };
                Footprint { work: answer + keys as u64 * READ_KEY_BYTES, ..Footprint::default() }
            });
        }
    }

    fn write(&mut self, name: &TableName, values: &Gradients) {
        let merges = self.validator.merge.is_some();
        self.with_table(name, |table| {
            let keys = values.keys().map_or(0, <[u64]>::len) as u64;
            let len = if table.is_rows() {
                keys * table.record_len() as u64
            } else {
                table.layout.dense_len() as u64
            };
            // Decompression makes a copy in f32, and one in any other dtype. Summing repeated rows makes one more. A
            // round's merge has each row that any push names, but only one copy of a tensor.
            let is_compressed = matches!(values, Gradients::Compressed { .. });
            let copies = u64::from(is_compressed) * (1 + u64::from(table.dtype() != DType::F32))
                + u64::from(table.is_rows()) * (1 + u64::from(merges));
            let bytes = len * table.dtype().size() as u64;
            Footprint {
                sent: values.bytes(),
                work: copies * bytes + keys * WRITTEN_KEY_BYTES + table.most_working_bytes(keys),
                shared: if merges && !table.is_rows() { bytes } else { 0 },
            }
        });
    }
}
