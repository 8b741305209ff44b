//! Holds a table's values at one moment for a snapshot or a view, in the form that a backend saves for a checkpoint.
//!
//! On the CPU, a frozen table shares its memory with the live table by copy-on-write, so freezing copies nothing. If
//! memory has no room for the copies that pushes would then make, freezing writes that memory to a spill file instead.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice};
use parking_lot::Mutex;

use super::{Column, RecordBatch, Sink, Table, TableCopy};
use crate::base::{Error, Result};
use crate::memory::{Block, Budget, Charge, SpillFile};

/// The extra state of a [`Table`] that is part of a snapshot or a view. No backend holds such a table.
#[derive(Debug)]
pub(crate) struct Frozen {
    /// The snapshot's number and name, or `None` for a view.
    pub(crate) snapshot: Option<(u64, Arc<str>)>,
    /// The table's version count at the moment of freezing.
    pub(crate) version: u64,
    /// Whether the records belong on disk, so that the memory limit does not count them.
    pub(crate) is_on_disk: bool,
    /// The records of each shard. A shard locks only its own entry.
    pub(super) shards: Box<[Mutex<Columns>]>,
}

impl Frozen {
    pub(crate) fn new(
        snapshot: Option<(u64, Arc<str>)>,
        version: u64,
        is_on_disk: bool,
        shards: usize,
    ) -> Self {
        Self {
            snapshot,
            version,
            is_on_disk,
            shards: (0..shards).map(|_| Mutex::default()).collect(),
        }
    }
}

/// One shard's records of a table. Each block is paired with its byte offset in its column.
#[derive(Clone, Debug, Default)]
pub(crate) struct Columns {
    blocks: BTreeMap<(TableCopy, Column), Vec<(usize, Block)>>,
    /// The file to which added blocks move, and its length.
    file: Option<(Arc<dyn SpillFile>, u64)>,
}

/// A budget that charges nothing, because the sequencer counts the memory of a frozen table in advance.
#[derive(Debug)]
struct Prepaid;

impl Budget for Prepaid {
    fn charge(&self, _: usize) -> Charge {
        Box::new(())
    }
}

struct Freezer<'a> {
    budget: Arc<dyn Budget>,
    columns: Columns,
    copies: &'a [TableCopy],
}

impl Sink for Freezer<'_> {
    fn budget(&self) -> &Arc<dyn Budget> {
        &self.budget
    }

    fn put(&mut self, _: &Table, copy: TableCopy, column: Column, block: Block) {
        if self.copies.contains(&copy) {
            self.columns.push(copy, column, block);
        }
    }
}

impl Columns {
    /// Collects the blocks of these `copies` that `save` gives to its sink, for the table `target`.
    pub(crate) fn collect<E>(
        target: &Table,
        copies: &[TableCopy],
        save: impl FnOnce(&mut dyn Sink) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut freezer = Freezer { budget: Arc::new(Prepaid), columns: Self::default(), copies };
        freezer.columns.open_file(target);
        save(&mut freezer).map(|()| freezer.columns)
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
    ) -> Result<Vec<T>> {
        let blocks = self.blocks.get(&(copy, column)).map_or(&[][..], Vec::as_slice);
        let [start, end] =
            [records.start, records.end].map(|record| record * each * size_of::<T>());
        let first = blocks.partition_point(|(offset, block)| offset + block.len() <= start);
        let mut values = Vec::new();
        for (offset, block) in blocks[first..].iter().take_while(|(offset, _)| *offset < end) {
            let bytes =
                block.read_part(start.saturating_sub(*offset)..block.len().min(end - offset))?;
            values.extend_from_slice(cast_slice(&bytes));
        }
        Ok(values)
    }

    /// Passes all records of `table` to `take` in batches, and releases each block of records after its batch.
    pub(crate) fn drain<E: From<Error>>(
        mut self,
        table: &Table,
        mut take: impl FnMut(RecordBatch<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        for copy in [TableCopy::Live, TableCopy::Kept, TableCopy::Counts] {
            let size = table.record_bytes(copy);
            for (offset, block) in self.blocks.remove(&(copy, Column::Records)).unwrap_or_default()
            {
                let records = offset / size..(offset + block.len()) / size;
                take(RecordBatch {
                    copy,
                    keys: &self.read(copy, Column::Keys, &records, 1)?,
                    written: &self.read(copy, Column::Written, &records, 1)?,
                    scores: &self.read(copy, Column::Scores, &records, 1)?,
                    diverged: &self.read(copy, Column::Diverged, &records, 1)?,
                    records: &block.read()?,
                    removed: &[],
                })?;
            }
        }
        Ok(())
    }

    pub(crate) fn save(&self, table: &Table, sink: &mut dyn Sink) {
        for (&(copy, column), blocks) in &self.blocks {
            for (_, block) in blocks {
                sink.put(table, copy, column, block.clone());
            }
        }
    }

    /// Adds the records of `batch` that `shard` holds.
    pub(super) fn load(&mut self, table: &Table, shard: usize, batch: RecordBatch<'_>) {
        let (budget, first_tile): (Arc<dyn Budget>, _) =
            (Arc::new(Prepaid), table.tiles(shard).start);
        let [mut keys, mut written, mut scores, mut diverged, mut records] =
            <[Vec<u8>; 5]>::default();
        for record in batch.of(table, shard) {
            keys.extend((first_tile + record.key).to_ne_bytes());
            written.extend(record.written.to_ne_bytes());
            scores.extend(record.score.to_ne_bytes());
            diverged.push(u8::from(record.has_diverged));
            records.extend(record.bytes);
        }
        let columns = [
            (Column::Keys, keys),
            (Column::Written, written),
            (Column::Scores, scores),
            (Column::Diverged, diverged),
            (Column::Records, records),
        ];
        let has_marks = table.is_rows() && batch.copy == TableCopy::Live;
        self.open_file(table);
        for (column, bytes) in columns.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            if table.has_column(batch.copy, column) || (column == Column::Diverged && has_marks) {
                self.push(
                    batch.copy,
                    column,
                    Block::filled(&budget, bytes.len(), |out| out.copy_from_slice(&bytes)),
                );
            }
        }
    }

    /// Without a file, blocks stay in memory. That exceeds the limit, but committed work cannot be refused.
    fn open_file(&mut self, table: &Table) {
        if self.file.is_none() && table.frozen.as_ref().is_some_and(|frozen| frozen.is_on_disk) {
            self.file =
                table.memory.spill_space().and_then(|space| Some((space.create().ok()?.into(), 0)));
        }
    }

    fn bytes(&self, copy: TableCopy, column: Column) -> usize {
        let last = self.blocks.get(&(copy, column)).and_then(|blocks| blocks.last());
        last.map_or(0, |(offset, block)| offset + block.len())
    }

    fn push(&mut self, copy: TableCopy, column: Column, mut block: Block) {
        self.file.iter_mut().for_each(|(file, end)| block.spill(file, end));
        block.prepay();
        let offset = self.bytes(copy, column);
        self.blocks.entry((copy, column)).or_default().push((offset, block));
    }
}
