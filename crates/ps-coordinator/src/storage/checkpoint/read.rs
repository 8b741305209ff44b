//! Verifies a checkpoint, and only then streams it into the backends.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use crc32fast::Hasher;
use ps_core::advanced::{
    Backend, Column, Config, Header, RecordBatch, Sequencer, Table, TableCopy,
};
use ps_core::{Error, FileFault, Result, Step, TableName};

use super::{Digest, Manifest, entry, file_name};
use crate::flow::{ReplyHandle, backend_error};
use crate::storage::disk::{Disk, DiskFile, MANIFEST, at, open};

/// How many bytes are read at a time.
const PIECE_BYTES: usize = 1 << 20;

/// A checkpoint whose files match their checksums and the tables in its manifest.
pub(crate) struct Checkpoint {
    pub(crate) sequencer: Sequencer<ReplyHandle>,
    pub(crate) step: Step,
    pub(crate) bytes: u64,
    parts: Vec<Part>,
}

struct Part {
    path: PathBuf,
    file: Box<dyn DiskFile>,
    runs: Vec<Run>,
}

/// The records of one table copy in one file, and the file offsets of their columns.
struct Run {
    table: Arc<Table>,
    copy: TableCopy,
    len: usize,
    keys: u64,
    written: Option<u64>,
    diverged: Option<u64>,
    records: u64,
    /// Format version 1 says that rows have diverged, but not which.
    has_unmarked_divergence: bool,
}

impl Checkpoint {
    pub(crate) fn verify(disk: &dyn Disk, folder: &Path, config: &Config) -> Result<Self> {
        let Manifest { files, state } = Manifest::read(disk, folder)?;
        let (manifest, step, unmarked) =
            (folder.join(MANIFEST), state.step, state.has_unmarked_divergence());
        let sequencer = Sequencer::restore(*config, state).map_err(|error| match error {
            Error::Invalid { reason } => FileFault::Damaged.at(&manifest, reason),
            beyond_this_server => beyond_this_server,
        })?;
        let mut copies = Vec::new();
        for (table, has_kept) in sequencer.tables() {
            copies.push((table, TableCopy::Live));
            copies.extend(has_kept.then_some((table, TableCopy::Kept)));
        }
        let part = |(number, digest)| {
            Part::verify(disk, folder.join(file_name(number)), digest, &copies, &unmarked)
        };
        let parts: Vec<_> = files.iter().enumerate().map(part).collect::<Result<_>>()?;

        let mut counts = HashMap::new();
        for run in parts.iter().flat_map(|part| &part.runs) {
            *counts.entry(entry(&run.table, run.copy, Column::Keys, 0).name).or_insert(0) +=
                run.len;
        }
        for (table, copy) in copies.into_iter().filter(|(table, _)| !table.is_rows()) {
            if counts.get(&entry(table, copy, Column::Keys, 0).name).copied().unwrap_or(0)
                != table.tile_count()
            {
                return Err(FileFault::Damaged
                    .at(manifest, format_args!("its files do not hold table {:?}", table.name())));
            }
        }
        Ok(Self { sequencer, step, bytes: files.iter().map(|file| file.bytes).sum(), parts })
    }

    /// How many rows each live row table has.
    pub(crate) fn rows(&self) -> HashMap<&TableName, u64> {
        let mut rows = HashMap::new();
        for Run { table, copy, len, .. } in self.parts.iter().flat_map(|part| &part.runs) {
            if table.is_rows() && table.snapshot().is_none() && *copy == TableCopy::Live {
                *rows.entry(table.name()).or_default() += *len as u64;
            }
        }
        rows
    }

    pub(crate) fn load(
        mut self,
        backends: &mut [Box<dyn Backend>],
    ) -> Result<Sequencer<ReplyHandle>> {
        create_tables(&self.sequencer, backends)?;
        self.read(&mut |table, batch| load_batch(table, batch, backends))?;
        backends.iter_mut().try_for_each(|backend| backend.finish(&[])).map_err(backend_error)?;
        Ok(self.sequencer)
    }

    /// Calls `take` with all of the checkpoint's records, batch by batch.
    pub(crate) fn read(&mut self, take: &mut Take<'_>) -> Result<()> {
        self.parts.iter_mut().try_for_each(|Part { path, file, runs }| {
            runs.iter().try_for_each(|run| run.read(path, &mut **file, take))
        })
    }
}

type Take<'a> = dyn FnMut(&Table, RecordBatch<'_>) -> Result<()> + 'a;

pub(crate) fn create_tables(
    sequencer: &Sequencer<ReplyHandle>,
    backends: &mut [Box<dyn Backend>],
) -> Result<()> {
    for (table, _) in sequencer.tables().filter(|(table, _)| table.snapshot().is_none()) {
        for shard in table.shards().iter() {
            backends[shard].create(table, None).map_err(backend_error)?;
        }
    }
    Ok(())
}

pub(crate) fn load_batch(
    table: &Table,
    batch: RecordBatch<'_>,
    backends: &mut [Box<dyn Backend>],
) -> Result<()> {
    let load = |shard: usize| table.load(shard, &mut *backends[shard], batch);
    table.shards().iter().try_for_each(load).map_err(backend_error)
}

impl Part {
    fn verify(
        disk: &dyn Disk,
        path: PathBuf,
        expected: &Digest,
        copies: &[(&Arc<Table>, TableCopy)],
        unmarked: &[bool],
    ) -> Result<Self> {
        let (mut file, bytes) = open(disk, &path)?;
        if bytes != expected.bytes {
            let problem = format!("it has {bytes} bytes, and should have {}", expected.bytes);
            return Err(FileFault::Damaged.at(path, problem));
        }
        let (mut hasher, mut piece) = (Hasher::new(), vec![0; PIECE_BYTES.min(bytes as usize)]);
        for start in (0..bytes).step_by(PIECE_BYTES) {
            let piece = &mut piece[..(bytes - start).min(PIECE_BYTES as u64) as usize];
            file.read_exact(piece).map_err(at(&path))?;
            hasher.update(piece);
        }
        if hasher.finalize() != expected.crc32 {
            return Err(FileFault::Damaged.at(path, "it is damaged: its checksum does not match"));
        }

        file.rewind().map_err(at(&path))?;
        let header = Header::read(&path, bytes, |out| file.read_exact(out).map_err(at(&path)))?;
        let mut tensors: HashMap<_, _> =
            header.places().map(|(entry, start)| (&entry.name, (entry, start))).collect();
        let misfit = || FileFault::Damaged.at(&path, "its tensors do not fit the manifest");
        let mut runs = Vec::new();
        for &(table, copy) in copies {
            let Some((keys, _)) = tensors.get(&entry(table, copy, Column::Keys, 0).name) else {
                continue;
            };
            let len = keys.shape.first().copied().unwrap_or(0);
            let is_live = copy == TableCopy::Live;
            let has_marks = is_live
                && table.is_rows()
                && tensors.contains_key(&entry(table, copy, Column::Diverged, 0).name);
            let mut start = |column| {
                let expected = entry(table, copy, column, len);
                tensors
                    .remove(&expected.name)
                    .filter(|(actual, _)| **actual == expected)
                    .map(|(_, start)| start)
                    .ok_or_else(misfit)
            };
            let expires = table.options().expire_after.is_some() && is_live;
            let written = expires.then(|| start(Column::Written)).transpose()?;
            runs.push(Run {
                table: table.clone(),
                copy,
                len,
                keys: start(Column::Keys)?,
                written,
                diverged: has_marks.then(|| start(Column::Diverged)).transpose()?,
                records: start(Column::Records)?,
                has_unmarked_divergence: is_live && unmarked.get(table.id().index()) == Some(&true),
            });
        }
        if !tensors.is_empty() {
            return Err(misfit());
        }
        Ok(Self { path, file, runs })
    }
}

impl Run {
    fn read(&self, path: &Path, file: &mut dyn DiskFile, take: &mut Take<'_>) -> Result<()> {
        let record_bytes = self.table.record_bytes(self.copy);
        let per_piece = (PIECE_BYTES / record_bytes).max(1);
        // Buffers of `u64` keep the records aligned for any dtype.
        let [mut keys, mut written, mut marks, mut records] = <[Vec<u64>; 4]>::default();
        for first in (0..self.len).step_by(per_piece) {
            let len = per_piece.min(self.len - first);
            let mut read = |start: u64, size: usize, out: &mut Vec<u64>| {
                out.resize((len * size).div_ceil(8), 0);
                file.seek(SeekFrom::Start(start + (first * size) as u64)).map_err(at(path))?;
                file.read_exact(&mut cast_slice_mut(out)[..len * size]).map_err(at(path))
            };
            read(self.keys, 8, &mut keys)?;
            self.written.map_or(Ok(()), |start| read(start, 8, &mut written))?;
            read(self.records, record_bytes, &mut records)?;
            self.diverged.map_or(Ok(()), |start| read(start, 1, &mut marks))?;
            let records = &cast_slice(&records)[..len * record_bytes];
            let inferred = self
                .has_unmarked_divergence
                .then(|| records.chunks(record_bytes).map(is_near_overflow).collect::<Vec<_>>());
            let diverged = inferred.as_deref().unwrap_or(cast_slice(&marks));
            let batch =
                RecordBatch { copy: self.copy, keys: &keys, written: &written, diverged, records };
            take(&self.table, batch)?;
        }
        Ok(())
    }
}

/// Infers a row's divergence mark: 1 if the square of any weight or optimizer state is not finite, since optimizer
/// steps overflow from that size on.
fn is_near_overflow(record: &[u8]) -> u8 {
    cast_slice(record).iter().any(|value: &f32| !(value * value).is_finite()).into()
}
