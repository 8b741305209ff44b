//! Appends log records to the journal, and makes any number of them durable with one sync.

use std::io::{self, BufWriter, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;

use bytemuck::bytes_of;
use crc32fast::Hasher;
use ps_core::Result;
use ps_core::advanced::ShardWork;

use super::read::End;
use super::{FOLDER, Head, MAGIC, MARK, mark, segment_path};
use crate::storage::disk::{DiskFile, FORMAT_VERSION, Folder, at, create_all};

/// A segment ends at the first sync after it has this size.
const SEGMENT_BYTES: u64 = 64 << 20;
/// A large record goes to the disk in pieces of this size.
const PIECE_BYTES: usize = 512 << 10;

pub(crate) struct Journal {
    folder: Arc<Folder>,
    mark: Box<dyn DiskFile>,
    segment: Option<Segment>,
    /// How many records have been appended, and how many have been synced, over all runs of the server.
    appended: u64,
    synced: u64,
    growth: u64,
    text: Vec<u8>,
}

struct Segment {
    path: PathBuf,
    file: BufWriter<Streaming>,
    bytes: u64,
}

/// Starts the write-back of each piece of a large record while the next piece is buffered.
struct Streaming(Box<dyn DiskFile>);

impl Write for Streaming {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(&bytes[..bytes.len().min(PIECE_BYTES)])?;
        if written > PIECE_BYTES / 2 {
            self.0.start_sync();
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Journal {
    /// Opens the journal to append after `end`. Requires that all records before `end` are durable.
    pub(crate) fn open(folder: Arc<Folder>, end: &End) -> Result<Self> {
        let (path, log_len) = (folder.path().join(FOLDER), end.log_len);
        let open = || {
            create_all(folder.disk(), &path)?;
            let mut file = folder.disk().create(&path.join(MARK))?;
            file.write_all(&mark(log_len)).map(|()| file)
        };
        let mark = open().map_err(at(&path))?;
        Ok(Self {
            folder,
            mark,
            segment: None,
            appended: log_len,
            synced: log_len,
            growth: end.bytes,
            text: Vec::new(),
        })
    }

    /// How many records are durable, over all runs of the server.
    pub(crate) fn synced(&self) -> u64 {
        self.synced
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.synced == self.appended
    }

    /// Whether the journal has grown by its limit since the last checkpoint, or since this last returned true.
    pub(crate) fn wants_checkpoint(&mut self) -> bool {
        self.growth > self.folder.storage.settings.journal_bytes
            && std::mem::take(&mut self.growth) > 0
    }

    /// Appends the log record of `work`, if it has one. A checkpoint ends the current segment.
    pub(crate) fn append<W>(&mut self, work: &ShardWork<W>) -> Result<()> {
        if work.is_checkpoint() {
            self.sync()?;
            (self.segment, self.growth) = (None, 0);
        }
        let Some((number, record)) = work.log_record() else { return Ok(()) };
        assert_eq!(number, self.appended, "records come in order");
        self.text.clear();
        serde_json::to_writer(&mut self.text, &record).expect("plain data");
        let text_bytes =
            self.text.len().try_into().expect("the limits keep a record far below 4 GiB");
        let mut head = Head {
            magic: MAGIC,
            format_version: FORMAT_VERSION,
            number,
            synced: self.synced,
            value_bytes: 0,
            text_bytes,
            crc32: 0,
        };
        work.write_values(&mut |bytes| head.value_bytes += bytes.len() as u64);
        head.crc32 = head.checksum();

        let segment = match &mut self.segment {
            Some(segment) => segment,
            none => none.insert(Segment::create(&self.folder, number)?),
        };
        segment.write(&head, &self.text, work).map_err(at(&segment.path))?;
        segment.bytes += head.record_bytes();
        self.growth += head.record_bytes();
        self.appended += 1;
        Ok(())
    }

    pub(crate) fn sync(&mut self) -> Result<()> {
        let Some(Segment { path, file, .. }) =
            self.segment.as_mut().filter(|_| self.synced < self.appended)
        else {
            return Ok(());
        };
        file.flush().and_then(|()| file.get_mut().0.sync()).map_err(at(path))?;
        self.synced = self.appended;
        self.mark
            .rewind()
            .and_then(|()| self.mark.write_all(&mark(self.synced)))
            .map_err(|error| at(&path.with_file_name(MARK))(error))?;
        self.segment.take_if(|segment| segment.bytes >= SEGMENT_BYTES);
        Ok(())
    }
}

impl Segment {
    fn create(folder: &Folder, first: u64) -> Result<Self> {
        let path = segment_path(folder.path(), first);
        let file = folder.disk().create(&path).map_err(at(&path))?;
        folder.disk().sync_folder(&folder.path().join(FOLDER)).map_err(at(&path))?;
        Ok(Self { path, file: BufWriter::with_capacity(PIECE_BYTES, Streaming(file)), bytes: 0 })
    }

    fn write<W>(&mut self, head: &Head, text: &[u8], work: &ShardWork<W>) -> io::Result<()> {
        let (mut hasher, mut outcome) = (Hasher::new(), self.file.write_all(bytes_of(head)));
        let mut write = |bytes: &[u8]| {
            hasher.update(bytes);
            if outcome.is_ok() {
                outcome = self.file.write_all(bytes);
            }
        };
        write(text);
        work.write_values(&mut write);
        outcome.and_then(|()| self.file.write_all(&hasher.finalize().to_le_bytes()))
    }
}
