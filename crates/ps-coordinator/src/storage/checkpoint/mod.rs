//! Writes and reads checkpoints. A checkpoint is a folder with one safetensors file for each shard, and a manifest.

mod budget;
mod read;
mod write;

use std::io::Read;
use std::path::Path;

use ps_core::advanced::{Column, StateSnapshot, Table, TableCopy, TensorEntry, unseal};
use ps_core::{DType, FileFault, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::read::{Checkpoint, create_tables, load_batch};
pub(crate) use self::write::CheckpointPlan;
use super::disk::{Disk, FORMAT_VERSION, MANIFEST, at, open};

const MAX_MANIFEST_BYTES: u64 = 1 << 30;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The digest of each shard's file, in shard order.
    pub(super) files: Vec<Digest>,
    pub(super) state: StateSnapshot,
}

/// The size and the checksum of a whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Digest {
    pub(super) bytes: u64,
    crc32: u32,
}

impl Manifest {
    pub(super) fn read(disk: &dyn Disk, checkpoint: &Path) -> Result<Self> {
        let (path, mut text) = (checkpoint.join(MANIFEST), Vec::new());
        let (mut file, len) = open(disk, &path)?;
        if len > MAX_MANIFEST_BYTES {
            return Err(FileFault::Damaged.at(path, "it is larger than any manifest"));
        }
        file.read_to_end(&mut text).map_err(at(&path))?;
        unseal(FORMAT_VERSION, &path, &text)
    }
}

fn file_name(number: usize) -> String {
    format!("part-{number}.safetensors")
}

/// The safetensors entry for one column of a table copy with `records` records.
fn entry(table: &Table, copy: TableCopy, column: Column, records: usize) -> TensorEntry {
    let record_len = table.record_bytes(copy) / table.dtype().size();
    let (column, dtype, shape) = match column {
        Column::Keys => ("keys", None, vec![records]),
        Column::Written => ("written", None, vec![records]),
        Column::Diverged => ("diverged", Some(DType::U8), vec![records]),
        Column::Records => ("records", Some(table.dtype()), vec![records, record_len]),
    };
    let copy = if copy == TableCopy::Live { "live" } else { "kept" };
    let copy = table.snapshot().map_or(copy.into(), |(number, _)| format!("snapshot-{number}"));
    TensorEntry { name: format!("{}.{copy}.{column}", table.id().index()), dtype, shape }
}
