//! Defines the unchanging blocks in which a table's store shares its records with a checkpoint or a snapshot.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::spill::FrozenCells;
use super::{Aligned, Bits, SpillFile};
use crate::base::Result;

/// Bounds the extra memory that is held only because a [`Sink`](crate::advanced::Sink) has not caught up.
pub trait Budget: fmt::Debug + Send + Sync {
    /// Waits until there is room for `bytes`, which count against the budget until the returned charge is dropped.
    fn charge(&self, bytes: usize) -> Charge;
}

/// A reservation in a [`Budget`], released on drop.
pub type Charge = Box<dyn Any + Send + Sync>;

/// Memory that a store shares with a sink. If the store must write while the sink still holds the memory, the store
/// takes a copy, which is charged to the budget until the sink drops the original.
#[derive(Debug)]
pub(crate) struct SharedBytes {
    pub(crate) lines: Aligned,
    pub(crate) budget: Arc<dyn Budget>,
    pub(crate) charge: OnceLock<Charge>,
    /// Whether a frozen table shares these bytes. A frozen table's memory is already counted, so a copy is not charged.
    pub(crate) is_prepaid: AtomicBool,
}

impl SharedBytes {
    pub(crate) fn new(lines: Aligned, budget: &Arc<dyn Budget>) -> Self {
        Self { lines, budget: budget.clone(), charge: OnceLock::new(), is_prepaid: false.into() }
    }
}

/// Bytes of a saved table, in memory or on disk, which later pushes do not change.
#[derive(Clone, Debug)]
pub struct Block {
    source: Source,
    len: usize,
}

#[derive(Clone, Debug)]
enum Source {
    Memory(Arc<SharedBytes>),
    /// A file that nothing overwrites, from this offset on.
    File(Arc<dyn SpillFile>, u64),
    /// Records of a spilled table, from this cell on.
    Cells(Arc<FrozenCells>, usize),
    Selection(Arc<Selection>),
}

/// Some of the entries of a block.
#[derive(Debug)]
struct Selection {
    whole: Block,
    entry_bytes: usize,
    /// The number that the block's first entry has in `chosen`.
    first: usize,
    chosen: Arc<Bits>,
}

/// The bytes of a [`Block`], aligned for its entries.
enum Contents<'a> {
    Lent(&'a [u8]),
    Read(Aligned),
}

impl Block {
    /// Allocates `len` zeroed bytes, charges them to `budget`, and passes them to `fill`.
    pub fn filled(budget: &Arc<dyn Budget>, len: usize, fill: impl FnOnce(&mut [u8])) -> Self {
        let charge = budget.charge(len).into();
        let mut lines = Aligned::zeros(len);
        fill(&mut lines[..len]);
        Self::of_memory(Arc::new(SharedBytes { charge, ..SharedBytes::new(lines, budget) }), len)
    }

    pub(super) fn of_memory(shared: Arc<SharedBytes>, len: usize) -> Self {
        Self { source: Source::Memory(shared), len }
    }

    pub(super) fn of_cells(view: Arc<FrozenCells>, cells: Range<usize>) -> Self {
        Self { len: cells.len() * view.record_bytes(), source: Source::Cells(view, cells.start) }
    }

    /// The bytes, in this machine's order. Fails if they are on a disk that cannot be read.
    pub fn read(&self) -> Result<impl Deref<Target = [u8]>> {
        self.read_part(0..self.len)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Like [`read`](Self::read), for a `range` of bytes that holds whole entries.
    pub(crate) fn read_part(&self, range: Range<usize>) -> Result<impl Deref<Target = [u8]>> {
        if let Source::Memory(shared) = &self.source {
            return Ok(Contents::Lent(&shared.lines[range]));
        }
        let mut out = Aligned::zeros(range.len());
        self.copy(range.start, &mut out).map(|()| Contents::Read(out))
    }

    /// Marks the block's memory as counted, so that the store's copy on a write is charged to no budget.
    pub(crate) fn prepay(&self) {
        if let Source::Memory(shared) = &self.source {
            shared.is_prepaid.store(true, Relaxed);
        }
    }

    /// Moves a block that is in memory to the `end` of `file`, and advances `end`. A failure leaves it in memory.
    pub(crate) fn spill(&mut self, file: &Arc<dyn SpillFile>, end: &mut u64) {
        if let Source::Memory(shared) = &self.source
            && file.write(*end, &shared.lines[..self.len]).is_ok()
        {
            self.source = Source::File(file.clone(), *end);
            *end += self.len as u64;
        }
    }

    /// The entries that are in `chosen`, where the block's first entry has the number `first`.
    pub(crate) fn select(self, entry_bytes: usize, first: usize, chosen: &Arc<Bits>) -> Self {
        let len = chosen.within(first..first + self.len / entry_bytes).count() * entry_bytes;
        let selection = Selection { whole: self, entry_bytes, first, chosen: chosen.clone() };
        Self { source: Source::Selection(selection.into()), len }
    }

    fn copy(&self, start: usize, out: &mut [u8]) -> Result<()> {
        match &self.source {
            Source::Memory(shared) => out.copy_from_slice(&shared.lines[start..][..out.len()]),
            Source::File(file, offset) => file.read(&[offset + start as u64], out)?,
            Source::Cells(view, first) => view.read(first + start / view.record_bytes(), out)?,
            Source::Selection(selection) => {
                let Selection { whole, entry_bytes: size, first, chosen } = &**selection;
                let (entries, bytes) =
                    (chosen.within(*first..first + whole.len / size), whole.read()?);
                for (entry, out) in entries.skip(start / size).zip(out.chunks_mut(*size)) {
                    out.copy_from_slice(&bytes[(entry - first) * size..][..*size]);
                }
            }
        }
        Ok(())
    }
}

impl Deref for Contents<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Lent(bytes) => bytes,
            Self::Read(bytes) => bytes,
        }
    }
}
