//! Streams a consistent snapshot into a new checkpoint, while the shards go on training.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use crc32fast::Hasher;
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use ps_core::advanced::{
    Block, Budget, Column, Header, Sequencer, Sink, SnapshotPurpose, SnapshotRequest, StagedParts,
    Table, TableCopy, TableId, TensorEntry, UnsavedBytes, seal,
};
use ps_core::{Checkpointed, Error, FileFault, Result};

use super::budget::CopyBudget;
use super::chain::Link;
use super::{Chain, Digest, MAX_MANIFEST_BYTES, Manifest, STAGED, entry, file_name};
use crate::flow::ReplyHandle;
use crate::storage::disk::{Disk, FORMAT_VERSION, Folder, MANIFEST, PARTIAL, at};

const LEAST_COPY_BYTES: u64 = 16 << 20;
/// Once rows are on disk, the memory is full, and the copies must fit what a server may take beyond its limit.
const SPILLED_COPY_BYTES: u64 = 64 << 20;
/// A table has six columns, two for a kept copy, and two for its counts of admission.
const MOST_COLUMNS: usize = 10;
const LONGEST_NAME: &str = "1099511627776.snapshot-255.diverged";

/// What the checkpointer needs to know of the server before it requests a snapshot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CheckpointPlan {
    pub(crate) shards: usize,
    /// The default of the setting `copy_bytes`.
    copy_bytes: u64,
    pub(super) unsaved: UnsavedBytes,
    pub(crate) log_len: u64,
    /// Whether the server follows the first of a group.
    pub(crate) follows: bool,
}

enum Message {
    Tables(usize),
    /// The following blocks belong to this tensor. Its shape is for one record, and grows as the blocks are written.
    Column(TensorEntry),
    Block(Block),
}

/// The sink through which one shard hands its blocks to its writer thread.
struct Feed {
    budget: Arc<dyn Budget>,
    /// The channel needs no bound: it holds at most one message for each of the shard's slabs, or as many as the budget
    /// covers.
    writer: Sender<Message>,
    column: Option<(Option<u64>, TableId, TableCopy, Column)>,
}

impl Sink for Feed {
    fn budget(&self) -> &Arc<dyn Budget> {
        &self.budget
    }

    fn expect(&mut self, tables: usize) {
        let _ = self.writer.send(Message::Tables(tables));
    }

    fn put(&mut self, table: &Table, copy: TableCopy, column: Column, block: Block) {
        // Send errors are ignored: a writer that has failed closes its channel, and reports the error when joined.
        let current = (table.snapshot().map(|(number, _)| number), table.id(), copy, column);
        if self.column.replace(current) != Some(current) {
            let _ = self.writer.send(Message::Column(entry(table, copy, column, 1)));
        }
        let _ = self.writer.send(Message::Block(block));
    }
}

impl CheckpointPlan {
    pub(crate) fn of(sequencer: &Sequencer<ReplyHandle>) -> Self {
        let share = LEAST_COPY_BYTES.max(sequencer.memory_bytes() / 6);
        Self {
            shards: sequencer.shards(),
            copy_bytes: share
                .min(sequencer.memory().spare_cache_bytes().saturating_add(SPILLED_COPY_BYTES)),
            unsaved: sequencer.unsaved_bytes(),
            log_len: sequencer.log_len(),
            follows: sequencer.follows(),
        }
    }

    /// Writes a checkpoint of the snapshot that `take` requests from the sequencer, and returns it with the number of
    /// log records that it covers. The folder gets its final name only once all files are synced, so a crash never
    /// leaves half a checkpoint under that name.
    ///
    /// The checkpoint is incremental if `chain` is worth building on. `chain` then ends with the new checkpoint, or is empty
    /// after a failure, since the shards have forgotten what had changed.
    pub(crate) fn write(
        self,
        folder: &Folder,
        chain: &mut Chain,
        take: impl FnOnce(SnapshotRequest),
    ) -> Result<(Checkpointed, u64)> {
        let (earlier, present) = (std::mem::take(chain), folder.checkpoints("")?);
        let is_whole = earlier.numbers().all(|number| present.contains(&number));
        let bases =
            if is_whole && earlier.should_grow(self.unsaved) { earlier } else { Chain::default() };
        folder.sweep()?;
        let (disk, number) = (folder.disk(), folder.next_number()?);
        let partial = folder.checkpoint(number, PARTIAL);
        disk.create_folder(&partial).map_err(at(&partial))?;
        let purpose = SnapshotPurpose::Checkpoint { number, is_incremental: !bases.is_empty() };
        let written = self.within(folder).write_files(disk, &partial, purpose, take);
        let written = written.and_then(|manifest| {
            let manifest = Manifest { bases, ..manifest };
            write_manifest(disk, &partial.join(MANIFEST), &manifest)?;
            let commit = disk
                .sync_folder(&partial)
                .and_then(|()| disk.rename(&partial, &folder.checkpoint(number, "")));
            commit.and_then(|()| disk.sync_folder(folder.path())).map_err(at(&partial))?;
            let Manifest { files, state, bases, .. } = manifest;
            let link = Link { number, files };
            let written = Checkpointed::new(number, state.step, link.bytes());
            *chain = bases;
            chain.0.push(link);
            Ok((written, state.log_len))
        });
        // A failed checkpoint is removed at once, since the journal needs the space if the disk is full.
        written.inspect_err(|_| drop(folder.sweep()))
    }

    /// The plan under the settings of `folder`.
    pub(super) fn within(self, folder: &Folder) -> Self {
        Self { copy_bytes: folder.storage.settings.copy_bytes.unwrap_or(self.copy_bytes), ..self }
    }

    /// Writes all files but the manifest into the folder `partial`. The returned manifest names no bases.
    pub(super) fn write_files(
        self,
        disk: &dyn Disk,
        partial: &Path,
        purpose: SnapshotPurpose,
        take: impl FnOnce(SnapshotRequest),
    ) -> Result<Manifest> {
        let budget: Arc<dyn Budget> = Arc::new(CopyBudget::new(self.copy_bytes));
        thread::scope(|scope| {
            let (mut sinks, mut writers) = (Vec::<Box<dyn Sink + Send>>::new(), Vec::new());
            for number in 0..self.shards {
                let ((writer, blocks), path) = (unbounded(), partial.join(file_name(number)));
                sinks.push(Box::new(Feed { budget: budget.clone(), writer, column: None }));
                let work = move || write_part(disk, &path, &blocks);
                writers.push(ps_thread::spawn_scoped(scope, &format!("writer-{number}"), work)?);
            }
            let (done, state) = bounded(1);
            let done = Box::new(move |state, staged| drop(done.send((state, staged))));
            take(SnapshotRequest { purpose, sinks, done });
            let failed = || Error::Stopped { cause: "it failed while it took a checkpoint".into() };
            let files: Vec<_> = writers
                .into_iter()
                .map(|writer| writer.join().unwrap_or_else(|_| Err(failed())))
                .collect();
            let (state, staged) = state.recv().map_err(|_| failed())?;
            let files = files.into_iter().collect::<Result<_>>()?;
            let staged =
                (!staged.is_empty()).then(|| write_staged(disk, &partial.join(STAGED), &staged));
            Ok(Manifest { state, files, bases: Chain::default(), staged: staged.transpose()? })
        })
    }
}

fn write_part(disk: &dyn Disk, path: &Path, messages: &Receiver<Message>) -> Result<Digest> {
    let mut file = BufWriter::with_capacity(64 << 10, disk.create(path).map_err(at(path))?);
    let (mut header, mut values, mut record_bytes) = (Header::with_room([]), Hasher::new(), 0);
    for message in messages {
        match message {
            Message::Tables(tables) => {
                header = Header::with_room(std::iter::repeat_n(
                    (LONGEST_NAME.len(), 2),
                    MOST_COLUMNS * tables,
                ));
                file.seek(SeekFrom::Start(header.start)).map_err(at(path))?;
            }
            Message::Column(mut entry) => {
                (record_bytes, entry.shape[0]) = (entry.bytes() as usize, 0);
                header.entries.push(entry);
            }
            Message::Block(block) => {
                let bytes = block.read()?;
                values.update(&bytes);
                file.write_all(&bytes).map_err(at(path))?;
                header.entries.last_mut().expect("its column came first").shape[0] +=
                    bytes.len() / record_bytes;
            }
        }
    }
    let (start, mut whole) = (header.to_bytes(path)?, Hasher::new());
    let mut finish = || -> io::Result<()> {
        file.rewind()?;
        file.write_all(&start)?;
        file.flush()?;
        file.get_mut().sync()
    };
    finish().map_err(at(path))?;
    whole.update(&start);
    whole.combine(&values);
    Ok(Digest {
        bytes: header.start + header.entries.iter().map(TensorEntry::bytes).sum::<u64>(),
        crc32: whole.finalize(),
    })
}

fn write_staged(disk: &dyn Disk, path: &Path, parts: &StagedParts) -> Result<Digest> {
    let mut file = BufWriter::new(disk.create(path).map_err(at(path))?);
    let (mut outcome, mut hasher, mut bytes) = (Ok(()), Hasher::new(), 0);
    parts.write(&mut |piece| {
        hasher.update(piece);
        bytes += piece.len() as u64;
        if outcome.is_ok() {
            outcome = file.write_all(piece);
        }
    });
    outcome.and_then(|()| file.flush()).and_then(|()| file.get_mut().sync()).map_err(at(path))?;
    Ok(Digest { bytes, crc32: hasher.finalize() })
}

pub(super) fn write_manifest(disk: &dyn Disk, path: &Path, manifest: &Manifest) -> Result<()> {
    let text = seal(FORMAT_VERSION, manifest);
    if text.len() as u64 > MAX_MANIFEST_BYTES {
        return Err(FileFault::Io.at(path, "it would be larger than 1 GiB"));
    }
    let write = || {
        let mut file = disk.create(path)?;
        file.write_all(text.as_bytes())?;
        file.sync()
    };
    write().map_err(at(path))
}
