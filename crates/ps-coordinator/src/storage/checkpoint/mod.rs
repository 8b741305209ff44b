//! Writes and reads checkpoints. A checkpoint is a folder with one safetensors file for each shard, and a manifest.
//! An incremental checkpoint also needs the files of the earlier checkpoints of its `chain`.

mod budget;
mod chain;
mod copy;
mod read;
mod write;

use std::io::Read;
use std::path::Path;

use ps_core::advanced::{Column, StateSnapshot, Table, TableCopy, TensorEntry, unseal};
use ps_core::{DType, FileFault, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::chain::Chain;
pub(crate) use self::copy::{IncomingCopy, OutgoingCopy, PIECE_BYTES};
pub(crate) use self::read::{Checkpoint, create_tables, load_batch};
pub(crate) use self::write::CheckpointPlan;
use super::disk::{Disk, FORMAT_VERSION, MANIFEST, PARTIAL, at, open};

const MAX_MANIFEST_BYTES: u64 = 1 << 30;
const STAGED: &str = "staged.bin";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The digest of each shard's file, in shard order.
    pub(super) files: Vec<Digest>,
    pub(super) state: StateSnapshot,
    /// The checkpoints that an incremental one builds on.
    #[serde(default, skip_serializing_if = "Chain::is_empty")]
    pub(super) bases: Chain,
    /// The digest of the file of a follower's staged parts, if it had any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    staged: Option<Digest>,
}

/// The size and the checksum of a whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Digest {
    pub(super) bytes: u64,
    crc32: u32,
}

impl Manifest {
    /// Replaces the manifest of `checkpoint` atomically.
    pub(super) fn replace(&self, disk: &dyn Disk, checkpoint: &Path) -> Result<()> {
        let [partial, path] =
            [PARTIAL, ""].map(|ending| checkpoint.join(format!("{MANIFEST}{ending}")));
        write::write_manifest(disk, &partial, self)?;
        disk.rename(&partial, &path).and_then(|()| disk.sync_folder(checkpoint)).map_err(at(&path))
    }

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
    let dtype = match copy {
        TableCopy::Live | TableCopy::Kept if table.options().dtype.is_none() => table.dtype(),
        _ => DType::U8,
    };
    let (column, dtype, shape) = match column {
        Column::Keys => ("keys", None, vec![records]),
        Column::Written => ("written", None, vec![records]),
        Column::Scores => ("scores", None, vec![records]),
        Column::Diverged => ("diverged", Some(DType::U8), vec![records]),
        Column::Records => {
            ("records", Some(dtype), vec![records, table.record_bytes(copy) / dtype.size()])
        }
        Column::Removed => ("removed", None, vec![records]),
    };
    let copy = match (table.snapshot(), copy) {
        (None, TableCopy::Live) => "live".into(),
        (None, TableCopy::Kept) => "kept".into(),
        (None, TableCopy::Counts) => "counts".into(),
        (Some((number, _)), TableCopy::Counts) => format!("counts-{number}"),
        (Some((number, _)), TableCopy::Live | TableCopy::Kept) => format!("snapshot-{number}"),
    };
    TensorEntry { name: format!("{}.{copy}.{column}", table.id().index()), dtype, shape }
}
