//! Carries a whole state to a replica, as the files of a checkpoint.
//!
//! The primary writes the files to its own disk first, as fast as that takes them. So a slow replica holds on to none of
//! the primary's memory.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crc32fast::Hasher;
use ps_core::advanced::{
    Config, GroupKey, Sequencer, SnapshotPurpose, SnapshotRequest, seal, unseal,
};
use ps_core::{FileFault, Result, Tensor};

use super::write::write_manifest;
use super::{Chain, Checkpoint, CheckpointPlan, Digest, Manifest, STAGED, file_name};
use crate::flow::ReplyHandle;
use crate::storage::disk::{
    Disk, FORMAT_VERSION, Folder, LocalDisk, MANIFEST, ScratchDisk, at, check_room,
};

/// The most bytes of one piece of a file.
pub(crate) const PIECE_BYTES: u64 = 4 << 20;
/// The folder of a copy on a [`ScratchDisk`].
const SCRATCH: &str = "copy";

/// A copy of this server's state, which replicas download.
#[derive(Debug)]
pub(crate) struct OutgoingCopy {
    disk: ScratchDisk,
    manifest: Manifest,
}

/// A copy of another server's state, whose files have arrived intact.
pub(crate) struct IncomingCopy<'a> {
    /// Where the files are: in this server's folder, or else on `scratch`.
    folder: Option<&'a Folder>,
    scratch: ScratchDisk,
    pub(crate) bytes: u64,
}

/// A disk for nameless files: that of the server's `folder`, or else that of the system's temporary files.
fn scratch(folder: Option<&Folder>) -> ScratchDisk {
    let own = folder.map(Folder::path).filter(|path| path.is_dir());
    ScratchDisk::new(own.map_or_else(std::env::temp_dir, PathBuf::from))
}

impl OutgoingCopy {
    /// Writes the snapshot that `take` requests from the sequencer, while the shards go on training.
    pub(crate) fn write(
        plan: CheckpointPlan,
        folder: Option<&Folder>,
        take: impl FnOnce(SnapshotRequest),
    ) -> Result<Self> {
        let disk = scratch(folder);
        check_room(&LocalDisk, &disk.place, plan.unsaved.full)?;
        let plan = folder.map_or(plan, |folder| plan.within(folder));
        let written = plan.write_files(&disk, SCRATCH.as_ref(), SnapshotPurpose::Copy, take);
        Ok(Self { manifest: written?, disk })
    }

    pub(crate) fn manifest(&self, with_key: bool) -> String {
        let mut manifest = self.manifest.clone();
        if !with_key {
            manifest.state.set_group_key(GroupKey::default());
        }
        seal(FORMAT_VERSION, &manifest)
    }

    /// The bytes of `file` from `offset` on, up to [`PIECE_BYTES`].
    pub(crate) fn piece(&self, file: &str, offset: u64) -> Result<Tensor> {
        let (path, mut bytes) = (Path::new(SCRATCH).join(file), Vec::new());
        let mut read = || {
            let mut file = self.disk.open(&path, false)?;
            let left = file.seek(SeekFrom::End(0))?.saturating_sub(offset);
            bytes.resize(left.min(PIECE_BYTES) as usize, 0_u8);
            file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes))
        };
        read().map_err(at(&path)).map(|()| bytes.into())
    }
}

impl<'a> IncomingCopy<'a> {
    /// Stores the files of the `manifest`. `pieces` yields the consecutive pieces of a file, given its name and its size.
    pub(crate) fn receive<Pieces: Iterator<Item = Result<Tensor>>>(
        folder: Option<&'a Folder>,
        manifest: &str,
        mut pieces: impl FnMut(&str, u64) -> Pieces,
    ) -> Result<Self> {
        let manifest: Manifest = unseal(FORMAT_VERSION, MANIFEST.as_ref(), manifest.as_bytes())?;
        let manifest = Manifest { bases: Chain::default(), ..manifest };
        let parts = manifest.files.iter().enumerate().map(|(index, file)| (file_name(index), file));
        let files: Vec<_> =
            parts.chain(manifest.staged.iter().map(|file| (STAGED.into(), file))).collect();
        let bytes = files.iter().map(|(_, file)| file.bytes).fold(0, u64::saturating_add);
        let this = Self { folder, scratch: scratch(None), bytes };
        let (disk, path) = this.place();
        match folder {
            Some(folder) => {
                folder.discard_copy().and_then(|()| check_room(disk, folder.path(), bytes))
            }
            None => check_room(&LocalDisk, &this.scratch.place, bytes),
        }?;
        disk.create_folder(&path).map_err(at(&path))?;
        for (name, &expected) in files {
            store(disk, &path.join(&name), expected, pieces(&name, expected.bytes))?;
        }
        write_manifest(disk, &path.join(MANIFEST), &manifest)?;
        disk.sync_folder(&path).map_err(at(&path))?;
        Ok(this)
    }

    /// Fails if the limits or the device of `config` rule out the copy's tables. Reads only the manifest.
    pub(crate) fn check_state(&self, config: &Config) -> Result<()> {
        let (disk, path) = self.place();
        Sequencer::<ReplyHandle>::restore(*config, Manifest::read(disk, &path)?.state).map(drop)
    }

    pub(crate) fn verify(&self, config: &Config) -> Result<Checkpoint> {
        let (disk, path) = self.place();
        Checkpoint::verify(disk, &path, config)
    }

    /// The disk and the folder of the copy's files.
    pub(crate) fn place(&self) -> (&dyn Disk, PathBuf) {
        match self.folder {
            Some(folder) => (folder.disk(), folder.incoming_copy()),
            None => (&self.scratch, SCRATCH.into()),
        }
    }
}

/// A copy that was never installed must not take the room of the journal.
impl Drop for IncomingCopy<'_> {
    fn drop(&mut self) {
        let _ = self.folder.map(Folder::discard_copy);
    }
}

fn store(
    disk: &dyn Disk,
    path: &Path,
    expected: Digest,
    pieces: impl Iterator<Item = Result<Tensor>>,
) -> Result<()> {
    let (mut file, mut hasher, mut bytes) =
        (disk.create(path).map_err(at(path))?, Hasher::new(), 0);
    for piece in pieces {
        let piece = piece?;
        hasher.update(piece.as_bytes());
        bytes += piece.as_bytes().len() as u64;
        file.write_all(piece.as_bytes()).map_err(at(path))?;
    }
    if (Digest { bytes, crc32: hasher.finalize() }) != expected {
        return Err(FileFault::Damaged.at(path, "it has arrived damaged"));
    }
    file.sync().map_err(at(path))
}
