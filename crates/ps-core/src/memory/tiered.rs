//! Stores numbered records, of which the first are in memory and the rest in a spill file.
//!
//! No record needs a pointer to say where it is. A record on disk that is used trades its number with a record in memory
//! that is not, and the caller renumbers its index to match. Between two calls of `settle`, the records from disk are
//! *staged* in a buffer.
//!
//! A failed write loses nothing: the record stays in memory, and the write is tried again later.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use foldhash::{HashMap, HashMapExt};

use super::spill::Cells;
use super::{Block, Budget, Slabs, SpillSpace};
use crate::base::{Error, Result};
use crate::hardware::prefetch::{self, Cache};

/// Staged records are written back once they take this many bytes. One fetch takes half as many.
const STAGED_BYTES: usize = 4 << 20;
/// Consecutive records move between memory and the file in pieces of about this size.
const PIECE_BYTES: usize = 256 << 10;
/// A record that is used this often survives as many turns of the clock's hand without another use.
const MOST_USES: u8 = 7;

#[derive(Debug)]
pub(crate) struct Tiered {
    /// A multiple of 4.
    record_bytes: usize,
    len: usize,
    resident: Slabs,
    /// Present exactly while some record is not resident.
    spilled: Option<Box<Spilled>>,
}

#[derive(Debug)]
struct Spilled {
    cells: Cells,
    staged: HashMap<usize, Staged>,
    buffer: Vec<u32>,
    /// For the generalized CLOCK algorithm: each resident record's recent uses, and the next record to look at.
    uses: Vec<u8>,
    hand: usize,
    /// How many records have been fetched since `settle` last returned.
    misses: u64,
    read_fault: Option<Error>,
    is_stuck: bool,
}

#[derive(Clone, Copy, Debug)]
struct Staged {
    /// The record's byte offset in the buffer.
    at: usize,
    is_dirty: bool,
}

impl Tiered {
    pub(crate) fn new(record_bytes: usize) -> Self {
        Self { record_bytes, len: 0, resident: Slabs::new(record_bytes), spilled: None }
    }

    /// The bytes that the records would take if they were all in memory.
    pub(crate) fn bytes(&self) -> u64 {
        (self.len * self.record_bytes) as u64
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        let others = self
            .spilled
            .as_ref()
            .map_or(0, |spilled| spilled.uses.len() + 4 * spilled.buffer.len());
        (self.resident.len() * self.record_bytes + others) as u64
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        ((self.len - self.resident.len()) * self.record_bytes) as u64
    }

    /// How many records one call of [`fetch`](Self::fetch) should take.
    pub(crate) fn fetch_len(&self) -> usize {
        if self.spilled.is_some() {
            (STAGED_BYTES / 2).div_ceil(self.record_bytes)
        } else {
            usize::MAX
        }
    }

    /// Adds a record with unspecified values.
    pub(crate) fn push(&mut self) {
        match &mut self.spilled {
            None => _ = self.resident.push::<u8>(),
            Some(spilled) => {
                spilled.make_room(STAGED_BYTES, self.record_bytes);
                spilled.stage(self.len, self.record_bytes, true);
            }
        }
        self.len += 1;
    }

    /// Removes a record, and moves the last record into its place.
    pub(crate) fn swap_remove(&mut self, record: usize) {
        let last = self.len - 1;
        if self.spilled.is_none() {
            self.resident.swap_remove(record);
        } else if record != last {
            let moved = self.get::<u8>(last).to_vec();
            self.overwrite(record).copy_from_slice(&moved);
        }
        self.spilled.iter_mut().for_each(|spilled| _ = spilled.staged.remove(&last));
        self.len = last;
        // A read fault must stay until `settle` has reported it.
        self.spilled.take_if(|spilled| last == self.resident.len() && spilled.read_fault.is_none());
    }

    #[inline(always)]
    pub(crate) fn get<T: Pod>(&mut self, record: usize) -> &[T] {
        if record < self.resident.len() {
            self.resident.get(record)
        } else {
            cast_slice(self.staged(record, false))
        }
    }

    #[inline(always)]
    pub(crate) fn get_mut<T: Pod>(&mut self, record: usize) -> &mut [T] {
        if record < self.resident.len() {
            self.resident.get_mut(record)
        } else {
            cast_slice_mut(self.staged(record, true))
        }
    }

    /// A record with unspecified values, which the caller will set entirely.
    pub(crate) fn overwrite(&mut self, record: usize) -> &mut [u8] {
        if let Some(spilled) = self.spilled.as_mut().filter(|_| record >= self.resident.len())
            && !spilled.staged.contains_key(&record)
        {
            spilled.make_room(STAGED_BYTES, self.record_bytes);
            spilled.stage(record, self.record_bytes, true);
        }
        self.get_mut(record)
    }

    /// Prefetches what says where `later` is, and the first `bytes` of `sooner`.
    #[inline(always)]
    pub(crate) fn prefetch(&self, [sooner, later]: [Option<usize>; 2], bytes: usize) {
        later.inspect(|&record| self.resident.prefetch_place(record));
        if let Some(record) = sooner.filter(|&record| record < self.resident.len()) {
            prefetch::start(self.resident.get::<u8>(record).as_ptr(), bytes, Cache::Second);
        }
    }

    /// Counts a use of each of `records`, and [stages](Self::stage) them.
    pub(crate) fn fetch(&mut self, records: impl Iterator<Item = usize> + Clone) {
        let Some(spilled) = &mut self.spilled else { return };
        for record in records.clone() {
            spilled
                .uses
                .get_mut(record)
                .into_iter()
                .for_each(|uses| *uses = MOST_USES.min(*uses + 1));
        }
        self.stage(records);
    }

    /// Reads those of `records` that are on disk, all at once.
    pub(crate) fn stage(&mut self, records: impl Iterator<Item = usize>) {
        let Some(spilled) = &mut self.spilled else { return };
        let missing: Vec<_> = records.filter(|&record| record >= self.resident.len()).collect();
        if !missing.is_empty() {
            spilled.make_room(STAGED_BYTES / 2, self.record_bytes);
        }
        spilled.misses += spilled.read(missing, self.record_bytes);
    }

    /// Moves the staged records into memory, in place of records that have not been used for a while. Tells `swap` each
    /// pair of records that trade numbers.
    pub(crate) fn promote(&mut self, mut swap: impl FnMut(usize, usize)) {
        // If the disk takes no writes, the displaced records would stay in memory too.
        let may_promote =
            |spilled: &&mut Box<Spilled>| !spilled.is_stuck && !spilled.uses.is_empty();
        let Some(spilled) = self.spilled.as_mut().filter(may_promote) else { return };
        let Spilled { staged, buffer, uses, hand, .. } = &mut **spilled;
        for (&record, Staged { at, is_dirty }) in staged {
            *hand = (*hand + 1) % uses.len();
            while uses[*hand] > 0 {
                uses[*hand] -= 1;
                *hand = (*hand + 1) % uses.len();
            }
            let staged = &mut cast_slice_mut::<_, u8>(buffer)[*at..][..self.record_bytes];
            staged.swap_with_slice(self.resident.get_mut(*hand));
            *is_dirty = true;
            swap(*hand, record);
        }
    }

    /// Writes the staged records back, and returns how many records were fetched from disk since the last call. Fails if
    /// one could not be read, in which case the records hold unspecified values.
    pub(crate) fn settle(&mut self) -> Result<u64> {
        let Some(spilled) = &mut self.spilled else { return Ok(0) };
        spilled.read_fault.clone().map_or(Ok(()), Err)?;
        spilled.write_back(self.record_bytes);
        spilled.cells.truncate(self.len);
        Ok(std::mem::take(&mut spilled.misses))
    }

    /// Moves records to disk until they take at most `bytes` of memory, or moves some back if there is room. Returns
    /// whether the disk has taken every write.
    pub(crate) fn fit(&mut self, bytes: u64, space: &Arc<dyn SpillSpace>) -> Result<bool> {
        self.settle()?;
        let per_piece = PIECE_BYTES.div_ceil(self.record_bytes);
        let wanted =
            if bytes >= self.bytes() { self.len } else { bytes as usize / (self.record_bytes + 1) };
        let (resident, is_stuck) =
            (self.resident.len(), self.spilled.as_ref().is_some_and(|all| all.is_stuck));
        if wanted < resident {
            // Going a piece further spares the next calls a write each.
            return Ok(self
                .spill(wanted.saturating_sub(per_piece.min(wanted / 16)), space)
                .is_ok()
                && !is_stuck);
        }
        if !is_stuck
            && wanted > resident
            && (wanted == self.len || wanted > resident + 2 * per_piece)
        {
            self.recall(resident..wanted.min(resident + 16 * per_piece))?;
        }
        Ok(!is_stuck)
    }

    /// Lends all records, in order, as blocks that later writes do not change.
    pub(crate) fn lend(&mut self, budget: &Arc<dyn Budget>) -> Vec<Block> {
        let (mut blocks, size) = (self.resident.lend(budget), self.record_bytes);
        if let Some(spilled) = &mut self.spilled {
            let record = |at: usize| cast_slice(&spilled.buffer)[at..][..size].into();
            let unwritten = spilled
                .staged
                .iter()
                .map(|(&number, staged)| (number, record(staged.at)))
                .collect();
            let (cells, per_piece) = (self.resident.len()..self.len, PIECE_BYTES.div_ceil(size));
            let view = spilled.cells.freeze(cells.clone(), unwritten);
            let block = |first: usize| {
                Block::of_cells(view.clone(), first..self.len.min(first + per_piece))
            };
            blocks.extend(cells.step_by(per_piece).map(block));
        }
        blocks
    }

    #[cold]
    fn staged(&mut self, record: usize, is_dirty: bool) -> &mut [u8] {
        let spilled = self.spilled.as_mut().expect("the record is not resident");
        if !spilled.staged.contains_key(&record) {
            spilled.make_room(STAGED_BYTES, self.record_bytes);
            spilled.read(vec![record], self.record_bytes);
        }
        let staged = spilled.staged.get_mut(&record).expect("just staged");
        staged.is_dirty |= is_dirty;
        &mut cast_slice_mut(&mut spilled.buffer)[staged.at..][..self.record_bytes]
    }

    /// Moves the records from `first` on to disk, starting with the last.
    fn spill(&mut self, first: usize, space: &Arc<dyn SpillSpace>) -> Result<()> {
        let (per_piece, mut piece) = (PIECE_BYTES.div_ceil(self.record_bytes), Vec::new());
        while self.resident.len() > first {
            let start = first.max(self.resident.len().saturating_sub(per_piece));
            piece.clear();
            (start..self.resident.len())
                .for_each(|record| piece.extend_from_slice(self.resident.get::<u8>(record)));
            if let Some(spilled) = &mut self.spilled {
                spilled.cells.write(start, &piece)?;
                spilled.uses.truncate(start);
            } else {
                space.check_room(piece.len() as u64)?;
                let mut cells = Cells::new(space, self.record_bytes)?;
                cells.write(start, &piece)?;
                self.spilled = Some(Spilled::new(cells, start).into());
            }
            self.resident.truncate(start);
        }
        Ok(())
    }

    /// Moves `records`, which follow the resident ones, into memory.
    fn recall(&mut self, records: Range<usize>) -> Result<()> {
        let spilled = self.spilled.as_mut().expect("the records are not resident");
        let mut bytes = vec![0; records.len() * self.record_bytes];
        spilled.cells.read(&[records.start], &mut bytes)?;
        bytes
            .chunks(self.record_bytes)
            .for_each(|record| self.resident.push().copy_from_slice(record));
        spilled.uses.resize(records.end, 0);
        self.spilled.take_if(|_| records.end == self.len);
        Ok(())
    }
}

impl Spilled {
    fn new(cells: Cells, resident: usize) -> Self {
        let (staged, buffer, uses) = (HashMap::new(), Vec::new(), vec![0; resident]);
        Self { cells, staged, buffer, uses, hand: 0, misses: 0, read_fault: None, is_stuck: false }
    }

    fn stage(&mut self, record: usize, record_bytes: usize, is_dirty: bool) {
        self.staged.insert(record, Staged { at: 4 * self.buffer.len(), is_dirty });
        self.buffer.resize(self.buffer.len() + record_bytes / 4, 0);
    }

    /// Stages those of `records` that are not staged yet, and returns their number.
    fn read(&mut self, mut records: Vec<usize>, record_bytes: usize) -> u64 {
        records.retain(|record| !self.staged.contains_key(record));
        records.sort_unstable();
        records.dedup();
        if records.is_empty() {
            return 0;
        }
        let start = self.buffer.len();
        for &record in &records {
            self.stage(record, record_bytes, false);
        }
        if let Err(fault) = self.cells.read(&records, cast_slice_mut(&mut self.buffer[start..])) {
            self.read_fault.get_or_insert(fault);
        }
        records.len() as u64
    }

    fn make_room(&mut self, most_bytes: usize, record_bytes: usize) {
        if 4 * self.buffer.len() >= most_bytes && !self.is_stuck {
            self.write_back(record_bytes);
        }
    }

    /// Writes the changed records, consecutive ones together, and unstages all but those that the disk has not taken.
    fn write_back(&mut self, record_bytes: usize) {
        let buffer = std::mem::take(&mut self.buffer);
        let record = |at: usize| &cast_slice::<_, u8>(&buffer)[at..][..record_bytes];
        let dirty =
            std::mem::take(&mut self.staged).into_iter().filter(|(_, staged)| staged.is_dirty);
        let mut dirty: Vec<_> = dirty.map(|(number, staged)| (number, staged.at)).collect();
        dirty.sort_unstable();
        let mut piece = Vec::new();
        for run in dirty.chunk_by(|first, second| first.0 + 1 == second.0) {
            piece.clear();
            for &(_, at) in run {
                piece.extend_from_slice(record(at));
            }
            if self.cells.write(run[0].0, &piece).is_err() {
                let start = self.buffer.len();
                for &(number, _) in run {
                    self.stage(number, record_bytes, true);
                }
                cast_slice_mut(&mut self.buffer[start..]).copy_from_slice(&piece);
            }
        }
        self.is_stuck = !self.staged.is_empty();
    }
}
