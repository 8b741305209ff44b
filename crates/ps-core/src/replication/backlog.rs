//! Keeps a server's latest log records in memory, from which replicas catch up without a new copy.

use std::collections::VecDeque;

use crate::base::{Position, Tensor};
use crate::format::EncodedRecord;

/// A batch takes no further record once it has this many bytes, or this many records.
const BATCH_BYTES: u64 = 4 << 20;
const BATCH_RECORDS: usize = 1024;
/// About what a record takes besides its bytes.
const RECORD_OVERHEAD_BYTES: u64 = 192;

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Each record, with the total size of all that were added before it.
    records: VecDeque<(EncodedRecord, u64)>,
    added_bytes: u64,
    /// The position after the last record.
    pub(super) end: Position,
}

impl Backlog {
    /// Adds the `record`, if there is one, that leads to `end`. Forgets the earlier records unless it continues them.
    pub(super) fn extend(&mut self, record: Option<EncodedRecord>, end: Position) {
        if self.end.log_len + u64::from(record.is_some()) != end.log_len {
            self.records.clear();
        }
        if let Some(record) = record {
            let before = self.added_bytes;
            self.added_bytes += record.size() + RECORD_OVERHEAD_BYTES;
            self.records.push_back((record, before));
        }
        self.end = end;
    }

    /// Forgets each record that is followed by more bytes than `limit` gives for its number. So a record that is larger
    /// than the limit still stays until others have replaced it.
    pub(super) fn trim(&mut self, limit: impl Fn(u64) -> u64) {
        while !self.records.is_empty() && self.bytes_after(self.start() + 1) > limit(self.start()) {
            self.records.pop_front();
        }
    }

    /// The size of the records that follow the first `log_len`, as far as they are kept.
    pub(super) fn bytes_after(&self, log_len: u64) -> u64 {
        let first = self.records.get(log_len.saturating_sub(self.start()) as usize);
        first.map_or(0, |(_, before)| self.added_bytes - before)
    }

    /// Whether the log passes through `position`, and all records since are kept.
    pub(super) fn continues(&self, position: Position) -> bool {
        self.position(position.log_len) == Some(position)
    }

    /// Whether a record after the first `log_len` has the key of a group.
    pub(super) fn has_key_after(&self, log_len: u64) -> bool {
        let skipped = log_len.saturating_sub(self.start()) as usize;
        self.records.iter().skip(skipped).any(|(record, _)| record.has_key)
    }

    /// The first records from `after` up to the number `end`, and the position that they lead to. Returns `None` if the
    /// very first is missing, or has a key that `may_have_key` forbids.
    pub(super) fn read(
        &self,
        after: Position,
        end: u64,
        may_have_key: bool,
    ) -> Option<(Vec<Tensor>, Position)> {
        let first = self.continues(after).then(|| (after.log_len - self.start()) as usize)?;
        let count = (end.saturating_sub(after.log_len) as usize).min(BATCH_RECORDS);
        let start = self.records.get(first).map_or(0, |(_, before)| *before);
        let records = self.records.range(first..).take(count).take_while(|(record, before)| {
            before - start < BATCH_BYTES && (may_have_key || !record.has_key)
        });
        let records: Vec<_> = records.map(|(record, _)| record.bytes.clone()).collect();
        let next = self.position(after.log_len + records.len() as u64)?;
        (count == 0 || !records.is_empty()).then_some((records, next))
    }

    fn start(&self) -> u64 {
        self.end.log_len - self.records.len() as u64
    }

    fn position(&self, log_len: u64) -> Option<Position> {
        let next = self.records.get(log_len.checked_sub(self.start())? as usize);
        let inner = next.map(|(record, _)| Position { epoch: record.epoch, log_len });
        inner.or((log_len == self.end.log_len).then_some(self.end))
    }
}
