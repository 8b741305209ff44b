//! Verifies a checkpoint, and only then streams it into the backends.

use std::collections::{BTreeMap, HashMap};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use crc32fast::Hasher;
use ps_core::advanced::{
    Backend, Column, Config, Header, RecordBatch, Sequencer, Table, TableCopy,
};
use ps_core::{Error, FileFault, Result, Step, TableStats};

use super::chain::Link;
use super::{Chain, Digest, Manifest, STAGED, entry, file_name};
use crate::flow::{ReplyHandle, backend_error};
use crate::storage::disk::{Disk, DiskFile, MANIFEST, at, checkpoint_path, open};

/// How many bytes are read at a time.
const PIECE_BYTES: usize = 1 << 20;
const COPIES: [TableCopy; 3] = [TableCopy::Live, TableCopy::Kept, TableCopy::Counts];

/// A checkpoint whose files, and those of its bases, match their checksums and the tables in its manifest.
pub(crate) struct Checkpoint {
    pub(crate) sequencer: Sequencer<ReplyHandle>,
    pub(crate) step: Step,
    /// The size of its own files.
    pub(crate) bytes: u64,
    pub(crate) bases: Chain,
    files: Vec<Digest>,
    /// The number of rows of each live table, as the manifest has it.
    rows: Vec<u64>,
    /// Oldest first.
    parts: Vec<Part>,
}

struct Part {
    path: PathBuf,
    runs: Vec<Run>,
}

/// One copy of a table that a checkpoint has.
struct Stored<'a> {
    table: &'a Arc<Table>,
    copy: TableCopy,
    /// The number of the base that holds the copy whole. Earlier bases may hold another table under the same id.
    since: Option<u64>,
    /// Format version 1 says that rows have diverged, but not which.
    has_unmarked_divergence: bool,
}

/// The records of one table copy in one file.
struct Run {
    table: Arc<Table>,
    copy: TableCopy,
    /// Each column's file offset and number of entries.
    columns: BTreeMap<Column, (u64, usize)>,
    has_unmarked_divergence: bool,
}

impl Checkpoint {
    pub(crate) fn verify(disk: &dyn Disk, folder: &Path, config: &Config) -> Result<Self> {
        let Manifest { files, state, bases, staged } = Manifest::read(disk, folder)?;
        let (manifest, step, rows) = (folder.join(MANIFEST), state.step, state.rows());
        let (unmarked, saved_in) =
            (state.has_unmarked_divergence(), COPIES.map(|copy| state.saved_in(copy)));
        let staged =
            staged.map(|digest| read_staged(disk, &folder.join(STAGED), digest)).transpose()?;
        let restored = Sequencer::restore(*config, state).and_then(|mut sequencer| {
            staged.map_or(Ok(()), |bytes| sequencer.load_staged(&bytes)).map(|()| sequencer)
        });
        let sequencer = restored.map_err(|error| match error {
            Error::Invalid { reason } => FileFault::Damaged.at(&manifest, reason),
            beyond_this_server => beyond_this_server,
        })?;
        let mut stored = Vec::new();
        for (index, (table, has_kept)) in sequencer.tables().enumerate() {
            let exists = [true, has_kept, table.options().admit_after.is_some()];
            for ((copy, saved_in), _) in
                COPIES.into_iter().zip(&saved_in).zip(exists).filter(|(_, exists)| *exists)
            {
                let since =
                    saved_in[index].filter(|&first| bases.numbers().any(|base| base == first));
                let has_unmarked_divergence =
                    copy == TableCopy::Live && unmarked.get(index) == Some(&true);
                stored.push(Stored { table, copy, since, has_unmarked_divergence });
            }
        }

        let mut parts = Vec::new();
        // The bases lie beside the checkpoint, whose path may be `.` or end in `..`.
        let beside = folder
            .file_name()
            .and(folder.parent())
            .map_or_else(|| folder.join(".."), Path::to_owned);
        let layers = bases.0.iter().map(|Link { number, files }| {
            (checkpoint_path(&beside, *number, ""), files, Some(*number))
        });
        for (folder, files, base) in layers.chain([(folder.into(), &files, None)]) {
            for (index, digest) in files.iter().enumerate() {
                parts.push(Part::verify(
                    disk,
                    folder.join(file_name(index)),
                    digest,
                    &stored,
                    base,
                )?);
            }
        }
        let counts = count_records(&parts);
        for &Stored { table, copy, .. } in stored.iter().filter(|one| !one.table.is_rows()) {
            if counts.get(&label(table, copy)).copied().unwrap_or(0) != table.tile_count() {
                return Err(FileFault::Damaged
                    .at(manifest, format_args!("its files do not hold table {:?}", table.name())));
            }
        }
        let bytes = files.iter().map(|file| file.bytes).sum();
        Ok(Self { sequencer, step, bytes, bases, files, rows, parts })
    }

    /// The chain that ends with this checkpoint, which has `number`.
    pub(crate) fn chain(&self, number: u64) -> Chain {
        Chain(
            self.bases
                .0
                .iter()
                .cloned()
                .chain([Link { number, files: self.files.clone() }])
                .collect(),
        )
    }

    /// The statistics of the live tables.
    pub(crate) fn tables(&self) -> Vec<TableStats> {
        let (mut stats, counts) = (self.sequencer.table_stats(), count_records(&self.parts));
        for ((stats, (table, _)), &rows) in
            stats.iter_mut().zip(self.sequencer.tables()).zip(&self.rows)
        {
            // Format version 1 has no count in its manifest, and no bases.
            let counted = counts
                .get(&label(table, TableCopy::Live))
                .filter(|_| self.bases.is_empty() && table.is_rows());
            stats.rows = counted.map_or(rows, |&rows| rows as u64);
        }
        stats
    }

    pub(crate) fn load(
        self,
        disk: &dyn Disk,
        backends: &mut [Box<dyn Backend>],
    ) -> Result<Sequencer<ReplyHandle>> {
        create_tables(&self.sequencer, backends)?;
        self.read(disk, &mut |table, batch| load_batch(table, batch, backends))?;
        backends.iter_mut().try_for_each(|backend| backend.finish(&[])).map_err(backend_error)?;
        // From here on, the shards track what an incremental checkpoint must hold.
        for (table, _) in self
            .sequencer
            .tables()
            .filter(|(table, _)| table.is_rows() && table.snapshot().is_none())
        {
            let mut track = |shard: usize| backends[shard].take_changes(table).map(drop);
            table.shards().iter().try_for_each(&mut track).map_err(backend_error)?;
        }
        Ok(self.sequencer)
    }

    /// Calls `take` with all of the checkpoint's records, batch by batch. A later batch may replace or remove rows.
    pub(crate) fn read(&self, disk: &dyn Disk, take: &mut Take<'_>) -> Result<()> {
        self.parts.iter().try_for_each(|Part { path, runs }| {
            let (mut file, _) = open(disk, path)?;
            runs.iter().try_for_each(|run| run.read(path, &mut *file, take))
        })
    }
}

fn read_staged(disk: &dyn Disk, path: &Path, expected: Digest) -> Result<Vec<u8>> {
    let ((file, _), mut bytes) = (open(disk, path)?, Vec::new());
    file.take(expected.bytes + 1).read_to_end(&mut bytes).map_err(at(path))?;
    if (Digest { bytes: bytes.len() as u64, crc32: crc32fast::hash(&bytes) }) != expected {
        return Err(FileFault::Damaged.at(path, "it is damaged: its checksum does not match"));
    }
    Ok(bytes)
}

fn label(table: &Table, copy: TableCopy) -> String {
    entry(table, copy, Column::Keys, 0).name
}

/// The number of records under each copy's label.
fn count_records(parts: &[Part]) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    for run in parts.iter().flat_map(|part| &part.runs) {
        *counts.entry(label(&run.table, run.copy)).or_insert(0) += run.len(Column::Keys);
    }
    counts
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
    /// `base` is the number of the file's checkpoint, if that is a base of the one being read.
    fn verify(
        disk: &dyn Disk,
        path: PathBuf,
        expected: &Digest,
        stored: &[Stored<'_>],
        base: Option<u64>,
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
        for &Stored { table, copy, since, has_unmarked_divergence } in stored {
            if base.is_some_and(|base| since.is_none_or(|since| base < since)) {
                continue;
            }
            let mut run = Run {
                table: table.clone(),
                copy,
                columns: BTreeMap::new(),
                has_unmarked_divergence,
            };
            let may_have_more = copy == TableCopy::Live && table.is_rows();
            for column in [
                Column::Keys,
                Column::Written,
                Column::Scores,
                Column::Diverged,
                Column::Records,
                Column::Removed,
            ] {
                let is_needed = table.has_column(copy, column);
                let is_optional =
                    may_have_more && matches!(column, Column::Diverged | Column::Removed);
                let Some((actual, start)) = tensors.remove(&entry(table, copy, column, 0).name)
                else {
                    if is_needed && run.columns.contains_key(&Column::Keys) {
                        return Err(misfit());
                    }
                    continue;
                };
                let has_own_len = matches!(column, Column::Keys | Column::Removed);
                let len = if has_own_len {
                    actual.shape.first().copied().unwrap_or(0)
                } else {
                    run.len(Column::Keys)
                };
                if *actual != entry(table, copy, column, len) || !(is_needed || is_optional) {
                    return Err(misfit());
                }
                run.columns.insert(column, (start, len));
            }
            runs.push(run);
        }
        // A base may hold tables that have since been dropped or rewritten.
        if base.is_none() && !tensors.is_empty() {
            return Err(misfit());
        }
        Ok(Self { path, runs })
    }
}

impl Run {
    fn len(&self, column: Column) -> usize {
        self.columns.get(&column).map_or(0, |&(_, len)| len)
    }

    fn read(&self, path: &Path, file: &mut dyn DiskFile, take: &mut Take<'_>) -> Result<()> {
        let Self { table, copy, .. } = self;
        // A buffer of `u64` keeps the entries aligned for any dtype. It is empty if the run lacks the column.
        let mut read = |column, first: usize, len: usize| {
            let Some(&(start, _)) = self.columns.get(&column) else { return Ok(Vec::new()) };
            let size = table.entry_bytes(*copy, column);
            let mut words = vec![0_u64; (len * size).div_ceil(8)];
            file.seek(SeekFrom::Start(start + (first * size) as u64)).map_err(at(path))?;
            file.read_exact(&mut cast_slice_mut(&mut words)[..len * size]).map_err(at(path))?;
            Ok::<_, Error>(words)
        };
        let pieces = |column, entry_bytes: usize| {
            let (all, most) = (self.len(column), (PIECE_BYTES / entry_bytes).max(1));
            (0..all).step_by(most).map(move |first| (first, most.min(all - first)))
        };
        for (first, len) in pieces(Column::Removed, size_of::<u64>()) {
            take(
                table,
                RecordBatch {
                    removed: &read(Column::Removed, first, len)?,
                    ..RecordBatch::new(*copy, &[], &[])
                },
            )?;
        }
        let record_bytes = table.record_bytes(*copy);
        for (first, len) in pieces(Column::Keys, record_bytes) {
            let (records, marks) =
                (read(Column::Records, first, len)?, read(Column::Diverged, first, len)?);
            let records = &cast_slice(&records)[..len * record_bytes];
            let inferred = self
                .has_unmarked_divergence
                .then(|| records.chunks(record_bytes).map(is_near_overflow).collect::<Vec<_>>());
            let batch = RecordBatch {
                copy: *copy,
                keys: &read(Column::Keys, first, len)?,
                written: &read(Column::Written, first, len)?,
                scores: &read(Column::Scores, first, len)?,
                diverged: inferred.as_deref().unwrap_or(cast_slice(&marks)),
                records,
                removed: &[],
            };
            take(table, batch)?;
        }
        Ok(())
    }
}

/// Infers a row's divergence mark: 1 if the square of any weight or optimizer state is not finite, since optimizer
/// steps overflow from that size on.
fn is_near_overflow(record: &[u8]) -> u8 {
    cast_slice(record).iter().any(|value: &f32| !(value * value).is_finite()).into()
}
