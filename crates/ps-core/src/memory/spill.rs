//! Keeps records in a spill file, of which a checkpoint or a snapshot can hold an unchanging view.
//!
//! Spill files are scratch. A restart needs only the checkpoints and the journal.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Bits;
use crate::base::Result;

/// The disk on which a server keeps the rows that do not fit its memory.
pub trait SpillSpace: Debug + Send + Sync {
    /// Creates an empty file, which is removed when it is dropped.
    fn create(&self) -> Result<Box<dyn SpillFile>>;

    /// Fails unless the files may grow by `bytes`.
    fn check_room(&self, bytes: u64) -> Result<()>;
}

/// A file of a [`SpillSpace`]. Bytes before its end that were never written read as zeros.
pub trait SpillFile: Debug + Send + Sync {
    /// Fills equal pieces of `out` from each of `offsets`, in parallel if the disk can.
    fn read(&self, offsets: &[u64], out: &mut [u8]) -> Result<()>;

    /// Writes `bytes` at `offset`.
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Frees the file from `len` on, if it can.
    fn truncate(&self, len: u64);
}

/// A file in which record number `n` has the `n`th cell.
#[derive(Debug)]
pub(super) struct Cells {
    shared: Arc<CellFile>,
    /// The cells that take room on the disk. Writing these needs no more.
    written: Range<usize>,
    views: Vec<Weak<FrozenCells>>,
}

#[derive(Debug)]
struct CellFile {
    space: Arc<dyn SpillSpace>,
    file: Box<dyn SpillFile>,
    record_bytes: usize,
}

/// The records that some cells held at one moment.
#[derive(Debug)]
pub(crate) struct FrozenCells {
    shared: Arc<CellFile>,
    /// The cells whose records were in the file.
    cells: Range<usize>,
    /// Records that the file lacked, because writing them had failed.
    unwritten: BTreeMap<usize, Box<[u8]>>,
    overwritten: Mutex<Overwritten>,
}

/// The earlier records of the cells that have been overwritten, at the same offsets of another file.
#[derive(Debug, Default)]
struct Overwritten {
    cells: Bits,
    file: Option<Box<dyn SpillFile>>,
}

impl CellFile {
    fn offset(&self, cell: usize) -> u64 {
        cell as u64 * self.record_bytes as u64
    }
}

impl Cells {
    pub(super) fn new(space: &Arc<dyn SpillSpace>, record_bytes: usize) -> Result<Self> {
        let shared = CellFile { space: space.clone(), file: space.create()?, record_bytes };
        Ok(Self { shared: shared.into(), written: 0..0, views: Vec::new() })
    }

    /// Fills equal pieces of `out` with the records that start at each of `cells`.
    pub(super) fn read(&self, cells: &[usize], out: &mut [u8]) -> Result<()> {
        let offsets: Vec<_> = cells.iter().map(|&cell| self.shared.offset(cell)).collect();
        self.shared.file.read(&offsets, out)
    }

    /// Writes consecutive `records`. After a failure, their cells hold unspecified bytes.
    pub(super) fn write(&mut self, first: usize, records: &[u8]) -> Result<()> {
        let CellFile { space, file, record_bytes } = &*self.shared;
        let cells = first..first + records.len() / record_bytes;
        if cells.start < self.written.start || cells.end > self.written.end {
            space.check_room(records.len() as u64)?;
        }
        self.views.retain(|view| view.strong_count() > 0);
        self.views.iter().filter_map(Weak::upgrade).try_for_each(|view| view.preserve(&cells))?;
        file.write(self.shared.offset(first), records)?;
        let start = if self.written.is_empty() { first } else { first.min(self.written.start) };
        self.written = start..cells.end.max(self.written.end);
        Ok(())
    }

    /// Frees the cells from `len` on, unless a view still needs them.
    pub(super) fn truncate(&mut self, len: usize) {
        if len < self.written.end && self.views.iter().all(|view| view.strong_count() == 0) {
            self.shared.file.truncate(self.shared.offset(len));
            self.written = self.written.start.min(len)..len;
        }
    }

    /// A view of `cells`, in which the `unwritten` records stand in for those of the file.
    pub(super) fn freeze(
        &mut self,
        cells: Range<usize>,
        unwritten: BTreeMap<usize, Box<[u8]>>,
    ) -> Arc<FrozenCells> {
        let (shared, cells) = (self.shared.clone(), cells.start..cells.end.min(self.written.end));
        let view =
            Arc::new(FrozenCells { shared, cells, unwritten, overwritten: Mutex::default() });
        self.views.retain(|view| view.strong_count() > 0);
        self.views.push(Arc::downgrade(&view));
        view
    }
}

impl FrozenCells {
    pub(super) fn record_bytes(&self) -> usize {
        self.shared.record_bytes
    }

    /// Fills `out` with the records from cell `first` on.
    pub(super) fn read(&self, first: usize, out: &mut [u8]) -> Result<()> {
        let (size, offset) = (self.record_bytes(), |cell| [self.shared.offset(cell)]);
        let (cells, place) = (first..first + out.len() / size, |cell| (cell - first) * size);
        // The lock keeps a cell from being overwritten between these two reads.
        let overwritten = self.overwritten.lock();
        if first < self.cells.end {
            self.shared
                .file
                .read(&offset(first), &mut out[..place(cells.end.min(self.cells.end))])?;
        }
        if let Some(file) = &overwritten.file {
            for cell in overwritten.cells.within(cells.clone()) {
                file.read(&offset(cell), &mut out[place(cell)..][..size])?;
            }
        }
        for (&cell, record) in self.unwritten.range(cells) {
            out[place(cell)..][..size].copy_from_slice(record);
        }
        Ok(())
    }

    /// Copies the records of `cells` aside, before they are first overwritten.
    fn preserve(&self, cells: &Range<usize>) -> Result<()> {
        let CellFile { space, file, record_bytes } = &*self.shared;
        let Overwritten { cells: preserved, file: aside } = &mut *self.overwritten.lock();
        for cell in cells.start.max(self.cells.start)..cells.end.min(self.cells.end) {
            if preserved.contains(cell) {
                continue;
            }
            let (offset, mut record) = (self.shared.offset(cell), vec![0; *record_bytes]);
            space.check_room(record.len() as u64)?;
            file.read(&[offset], &mut record)?;
            match aside {
                Some(aside) => aside,
                None => aside.insert(space.create()?),
            }
            .write(offset, &record)?;
            preserved.set(cell, true);
        }
        Ok(())
    }
}
