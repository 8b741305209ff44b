//! Holds a table's values at one moment for a snapshot or a view, in the form that a backend saves for a checkpoint.
//!
//! On the CPU, a frozen table shares its memory with the live table by copy-on-write, so freezing copies nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, cast_slice};
use parking_lot::Mutex;

use super::{Column, RecordBatch, Sink, Table, TableCopy};
use crate::memory::{Block, Budget, Charge};

/// The extra state of a [`Table`] that is part of a snapshot or a view. No backend holds such a table.
#[derive(Debug)]
pub(crate) struct Frozen {
    /// The snapshot's number and name, or `None` for a view.
    pub(crate) snapshot: Option<(u64, Arc<str>)>,
    /// The table's version count at the moment of freezing.
    pub(crate) version: u64,
    /// The records of each shard. A shard locks only its own entry.
    pub(super) shards: Box<[Mutex<Columns>]>,
}

impl Frozen {
    pub(crate) fn new(snapshot: Option<(u64, Arc<str>)>, version: u64, shards: usize) -> Self {
        Self { snapshot, version, shards: (0..shards).map(|_| Mutex::default()).collect() }
    }
}

/// One shard's records of a table. Each block is paired with its byte offset in its column.
#[derive(Clone, Debug, Default)]
pub(crate) struct Columns(BTreeMap<(TableCopy, Column), Vec<(usize, Block)>>);

/// A budget that charges nothing, because the sequencer counts the memory of a frozen table in advance.
#[derive(Debug)]
struct Prepaid;

impl Budget for Prepaid {
    fn charge(&self, _: usize) -> Charge {
        Box::new(())
    }
}

struct Freezer(Arc<dyn Budget>, Columns);

impl Sink for Freezer {
    fn budget(&self) -> &Arc<dyn Budget> {
        &self.0
    }

    fn put(&mut self, _: &Table, copy: TableCopy, column: Column, block: Block) {
        block.shared.is_prepaid.store(true, Relaxed);
        self.1.push(copy, column, block);
    }
}

impl Columns {
    /// Collects the blocks that `save` gives to its sink.
    pub(crate) fn collect<E>(save: impl FnOnce(&mut dyn Sink) -> Result<(), E>) -> Result<Self, E> {
        let mut freezer = Freezer(Arc::new(Prepaid), Self::default());
        save(&mut freezer).map(|()| freezer.1)
    }

    pub(crate) fn without_kept_copy(mut self) -> Self {
        self.0.retain(|(copy, _), _| *copy == TableCopy::Live);
        self
    }

    /// The number of records in the live copy.
    pub(crate) fn len(&self) -> usize {
        self.bytes(TableCopy::Live, Column::Keys) / size_of::<u64>()
    }

    /// Reads the entries of `records` from a column that has `each` values for each record. The result is empty if the
    /// column does not exist.
    pub(crate) fn read<T: Pod>(
        &self,
        copy: TableCopy,
        column: Column,
        records: &Range<usize>,
        each: usize,
    ) -> Vec<T> {
        let blocks = self.0.get(&(copy, column)).map_or(&[][..], Vec::as_slice);
        let [start, end] =
            [records.start, records.end].map(|record| record * each * size_of::<T>());
        let first = blocks.partition_point(|(offset, block)| offset + block.len <= start);
        let mut values = Vec::new();
        for (offset, block) in blocks[first..].iter().take_while(|(offset, _)| *offset < end) {
            let bytes =
                &block.as_bytes()[start.saturating_sub(*offset)..block.len.min(end - offset)];
            values.extend_from_slice(cast_slice(bytes));
        }
        values
    }

    /// Passes all records of `table` to `take` in batches, and releases each block of records after its batch.
    pub(crate) fn drain<E>(
        mut self,
        table: &Table,
        mut take: impl FnMut(RecordBatch<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        for copy in [TableCopy::Live, TableCopy::Kept] {
            let size = table.record_bytes(copy);
            for (offset, block) in self.0.remove(&(copy, Column::Records)).unwrap_or_default() {
                let records = offset / size..(offset + block.len) / size;
                take(RecordBatch {
                    copy,
                    keys: &self.read(copy, Column::Keys, &records, 1),
                    written: &self.read(copy, Column::Written, &records, 1),
                    diverged: &self.read(copy, Column::Diverged, &records, 1),
                    records: block.as_bytes(),
                })?;
            }
        }
        Ok(())
    }

    pub(crate) fn save(&self, table: &Table, sink: &mut dyn Sink) {
        for (&(copy, column), blocks) in &self.0 {
            for (_, block) in blocks {
                sink.put(table, copy, column, block.clone());
            }
        }
    }

    /// Adds the records of `batch` that `shard` holds.
    pub(super) fn load(&mut self, table: &Table, shard: usize, batch: RecordBatch<'_>) {
        let (budget, first_tile): (Arc<dyn Budget>, _) =
            (Arc::new(Prepaid), table.tiles(shard).start);
        let [mut keys, mut written, mut diverged, mut records] = <[Vec<u8>; 4]>::default();
        for record in batch.of(table, shard) {
            keys.extend((first_tile + record.key).to_ne_bytes());
            written.extend(
                table.options().expire_after.into_iter().flat_map(|_| record.written.to_ne_bytes()),
            );
            diverged.extend(table.is_rows().then_some(u8::from(record.has_diverged)));
            records.extend(record.bytes);
        }
        let columns = [
            (Column::Keys, keys),
            (Column::Written, written),
            (Column::Diverged, diverged),
            (Column::Records, records),
        ];
        for (column, bytes) in columns.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let block = Block::filled(&budget, bytes.len(), |out| out.copy_from_slice(&bytes));
            self.push(batch.copy, column, block);
        }
    }

    fn bytes(&self, copy: TableCopy, column: Column) -> usize {
        let last = self.0.get(&(copy, column)).and_then(|blocks| blocks.last());
        last.map_or(0, |(offset, block)| offset + block.len)
    }

    fn push(&mut self, copy: TableCopy, column: Column, block: Block) {
        let offset = self.bytes(copy, column);
        self.0.entry((copy, column)).or_default().push((offset, block));
    }
}
