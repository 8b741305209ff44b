//! Reads the journal after a checkpoint. A torn write at the end was never acknowledged and is dropped, but damage to a
//! synced record is an error.

use std::io::{BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use ps_core::advanced::{EncodedRecord, LogRecord, check_format};
use ps_core::{Error, FileFault, Result};

use super::{FOLDER, Head, MARK, mark, segment_path, segments};
use crate::storage::disk::{Disk, DiskFile, FORMAT_VERSION, at, open};

const BROKEN: &str = "it is cut short, or its checksum does not match";

/// Where the journal's intact records end.
#[derive(Debug)]
pub(crate) struct End {
    /// The number of the next log record.
    pub(crate) log_len: u64,
    /// The size of the records that were read.
    pub(super) bytes: u64,
    /// The last segment, and how many of its bytes are whole records.
    last: Option<(PathBuf, u64)>,
    /// How many bytes follow the last whole record. Nothing in those bytes was acknowledged.
    pub(crate) torn_bytes: u64,
}

impl End {
    /// Truncates a torn write, and syncs the remaining records, which the previous run may have left unsynced.
    pub(crate) fn settle(&self, disk: &dyn Disk) -> Result<()> {
        let Some((path, len)) = &self.last else { return Ok(()) };
        let settle = || {
            let mut file = disk.open(path, true)?;
            file.truncate(*len)?;
            file.sync()?;
            path.parent().map_or(Ok(()), |folder| disk.sync_folder(folder))
        };
        settle().map_err(at(path))
    }
}

/// Calls `replay` with each record from number `first` on, and its values. Changes no file.
pub(crate) fn read_records(
    disk: &dyn Disk,
    storage: &Path,
    first: u64,
    mut replay: impl FnMut(LogRecord, &[u8]) -> Result<()>,
) -> Result<End> {
    let synced = read_mark(disk, &storage.join(FOLDER).join(MARK))?;
    let mut starts =
        segments(disk, storage)?.into_iter().filter(|&start| start >= first).peekable();
    let mut end = End { log_len: first, bytes: 0, last: None, torn_bytes: 0 };
    let gap = |from: u64, until: u64| {
        FileFault::Damaged.at(
            segment_path(storage, from),
            format_args!("records {from} to {} of the journal are missing", until - 1),
        )
    };
    while let Some(start) = starts.next() {
        if start != end.log_len {
            return Err(gap(end.log_len, start));
        }
        let mut segment = Segment::open(disk, segment_path(storage, start))?;
        while let Some(head) = segment.next(end.log_len)? {
            let (text, values) = segment.body.split_at(head.text_bytes as usize);
            let record =
                serde_json::from_slice(text).map_err(|error| segment.damage(end.log_len, error))?;
            replay(record, values).map_err(|error| match error {
                Error::Invalid { .. } | Error::BadValue { .. } => {
                    segment.damage(end.log_len, error)
                }
                beyond_this_server => beyond_this_server,
            })?;
            segment.offset += head.record_bytes();
            end.log_len += 1;
        }
        end.torn_bytes = segment.len - segment.offset;
        let was_synced = starts.peek().is_some() || end.log_len < synced;
        if end.torn_bytes > 0 && (was_synced || segment.has_witness(end.log_len)?) {
            return Err(segment.damage(end.log_len, BROKEN));
        }
        end.bytes += segment.offset;
        end.last = Some((segment.path, segment.offset));
    }
    if end.log_len < synced { Err(gap(end.log_len, synced)) } else { Ok(end) }
}

/// The journal's last records, about `bytes` of them or a segment more, for standbys that lack some after a restart.
pub(crate) fn read_tail(
    disk: &dyn Disk,
    storage: &Path,
    bytes: u64,
) -> Result<(Vec<EncodedRecord>, u64)> {
    let (mut first, mut found, mut records) = (None, 0, Vec::new());
    for start in segments(disk, storage)?.into_iter().rev() {
        if found < bytes {
            (first, found) = (Some(start), found + open(disk, &segment_path(storage, start))?.1);
        }
    }
    let end = read_records(disk, storage, first.unwrap_or(0), |record, values| {
        records.push(EncodedRecord::new(&record, |out| out(values)));
        Ok(())
    })?;
    Ok((records, end.log_len))
}

/// Verifies the segments before record `first`, which recovery needs only if it falls back to an older checkpoint.
pub(crate) fn verify_before(disk: &dyn Disk, storage: &Path, first: u64) -> Result<()> {
    for start in segments(disk, storage)?.into_iter().filter(|&start| start < first) {
        let (mut segment, mut number) = (Segment::open(disk, segment_path(storage, start))?, start);
        while let Some(head) = segment.next(number)? {
            (segment.offset, number) = (segment.offset + head.record_bytes(), number + 1);
        }
        if segment.offset < segment.len {
            return Err(segment.damage(number, BROKEN));
        }
    }
    Ok(())
}

/// Reads the number of synced records. A mark that is missing or torn counts as 0.
fn read_mark(disk: &dyn Disk, path: &Path) -> Result<u64> {
    let mut bytes = [0; 12];
    match disk.open(path, false).and_then(|mut file| file.read_exact(&mut bytes)) {
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
            Err(at(path)(error))
        }
        _ => {
            let synced = bytemuck::pod_read_unaligned(&bytes[..8]);
            Ok(if mark(synced) == bytes { synced } else { 0 })
        }
    }
}

struct Segment {
    path: PathBuf,
    file: BufReader<Box<dyn DiskFile>>,
    len: u64,
    /// Where the current record starts.
    offset: u64,
    /// The current record's JSON and values.
    body: Vec<u8>,
}

impl Segment {
    fn open(disk: &dyn Disk, path: PathBuf) -> Result<Self> {
        let (file, len) = open(disk, &path)?;
        let file = BufReader::with_capacity(64 << 10, file);
        Ok(Self { path, file, len, offset: 0, body: Vec::new() })
    }

    /// Reads the next record, if it is intact and has this number.
    fn next(&mut self, number: u64) -> Result<Option<Head>> {
        let (left, mut head, mut checksum) = (self.len - self.offset, [0; Head::BYTES], [0; 4]);
        if left < Head::BYTES as u64 {
            return Ok(None);
        }
        self.file.read_exact(&mut head).map_err(at(&self.path))?;
        let Some(head) = Head::parse(&head) else { return Ok(None) };
        check_format(FORMAT_VERSION, &self.path, head.format_version)?;
        if head.number != number || head.record_bytes() > left {
            return Ok(None);
        }
        self.body.resize(head.text_bytes as usize + head.value_bytes as usize, 0);
        self.file
            .read_exact(&mut self.body)
            .and_then(|()| self.file.read_exact(&mut checksum))
            .map_err(at(&self.path))?;
        Ok((crc32fast::hash(&self.body).to_le_bytes() == checksum).then_some(head))
    }

    /// Whether a later record's header says that record `number` had been synced. A later record from the same group
    /// commit proves nothing: a power cut may keep any subset of the writes since the last sync.
    fn has_witness(&mut self, number: u64) -> Result<bool> {
        self.body.clear();
        self.file
            .seek(SeekFrom::Start(self.offset))
            .and_then(|_| self.file.read_to_end(&mut self.body))
            .map_err(at(&self.path))?;
        Ok(self.body.windows(Head::BYTES).filter_map(Head::parse).any(|head| head.synced > number))
    }

    fn damage(&self, number: u64, problem: impl std::fmt::Display) -> Error {
        FileFault::Damaged.at(
            &self.path,
            format_args!("record {number}, at offset {}, is damaged: {problem}", self.offset),
        )
    }
}
