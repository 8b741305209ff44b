//! The journal: a write-ahead log of numbered records, in segment files that are named after their first record.
//!
//! Every checkpoint ends a segment, so the records after a checkpoint are whole segments.

mod read;
mod write;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable, bytes_of};
use ps_core::Result;

pub(crate) use self::read::{read_records, read_tail, verify_before};
pub(crate) use self::write::Journal;
pub(super) use super::disk::JOURNAL as FOLDER;
use super::disk::{Disk, at, numbered};

const SEGMENT: (&str, &str) = ("from-", ".log");
/// The file that holds the number of synced records, and its checksum. The mark is rewritten after each sync and never
/// synced itself, so it may lag but is never ahead. Recovery uses it to tell the loss of synced records from a write
/// that a crash interrupted.
const MARK: &str = "synced";
const MAGIC: [u8; 4] = *b"PSJR";

/// The header of a record. The log record's JSON follows, then its values, then the checksum of both.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Head {
    magic: [u8; 4],
    format_version: u32,
    number: u64,
    /// The records below this number had been synced when this one was written.
    synced: u64,
    value_bytes: u64,
    text_bytes: u32,
    /// The checksum of the fields above.
    crc32: u32,
}

impl Head {
    const BYTES: usize = size_of::<Self>();

    fn checksum(&self) -> u32 {
        crc32fast::hash(&bytes_of(self)[..Self::BYTES - 4])
    }

    /// Parses the header at the start of `bytes`, if it is complete and its checksum matches.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let head: Self = bytemuck::pod_read_unaligned(
            bytes.get(..Self::BYTES).filter(|bytes| bytes.starts_with(&MAGIC))?,
        );
        (head.crc32 == head.checksum()).then_some(head)
    }

    fn record_bytes(&self) -> u64 {
        self.value_bytes.saturating_add(Self::BYTES as u64 + u64::from(self.text_bytes) + 4)
    }
}

fn mark(synced: u64) -> Vec<u8> {
    [&synced.to_le_bytes()[..], &crc32fast::hash(&synced.to_le_bytes()).to_le_bytes()].concat()
}

fn segment_path(storage: &Path, first: u64) -> PathBuf {
    storage.join(FOLDER).join(format!("{}{first:08}{}", SEGMENT.0, SEGMENT.1))
}

/// The number of the first record of each segment, oldest first.
pub(super) fn segments(disk: &dyn Disk, storage: &Path) -> Result<Vec<u64>> {
    let folder = storage.join(FOLDER);
    match disk.list(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        names => Ok(numbered(&names.map_err(at(&folder))?, SEGMENT.0, SEGMENT.1)),
    }
}

/// Removes the segments before a checkpoint that covers the first `log_len` log records.
pub(super) fn trim(disk: &dyn Disk, storage: &Path, log_len: u64) -> Result<()> {
    let old = segments(disk, storage)?.into_iter().filter(|&first| first < log_len);
    old.map(|first| segment_path(storage, first))
        .try_for_each(|path| disk.remove(&path).map_err(at(&path)))
}
