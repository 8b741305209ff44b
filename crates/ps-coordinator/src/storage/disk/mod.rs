//! The storage folder, its settings, and the file system beneath it. File operations go through a trait, so that a test
//! can fail any of them or simulate a power cut.

mod folder;
mod scratch;
mod settings;

use std::any::Any;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;

use ps_core::{Error, FileFault};

pub use self::folder::FORMAT_VERSION;
pub(crate) use self::folder::{
    CHECKPOINT, DAMAGED, Folder, JOURNAL, LOCK, MANIFEST, OLD, PARTIAL, SPILL, UNDONE,
    checkpoint_path, create_all,
};
pub(crate) use self::scratch::ScratchDisk;
pub use self::settings::Storage;
pub(crate) use self::settings::StorageSettings;

/// Spill files and copies leave an eighth of the disk free, up to this much, since a full disk would stop the journal.
const MOST_LEFT_FREE_BYTES: u64 = 2 << 30;

/// A file system. After a power cut, only what was synced is sure to be there: a file's bytes by
/// [`DiskFile::sync`], and a folder's names by [`sync_folder`](Self::sync_folder).
pub trait Disk: Debug + Send + Sync {
    /// Creates an empty file, replacing any file at `path`.
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file at its start.
    fn open(&self, path: &Path, for_writing: bool) -> io::Result<Box<dyn DiskFile>>;
    /// Creates a folder whose parent exists.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder, in any order.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Atomically renames a file or a folder within its parent folder.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a folder with its contents.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes a folder's names durable.
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    /// Creates and locks a file, until the result is dropped or the process ends. Fails with [`ErrorKind::WouldBlock`]
    /// if the file is already locked.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;
    /// The bytes that are free on the disk that holds `path`, and all its bytes, if they are known.
    fn free_and_total_bytes(&self, path: &Path) -> Option<[u64; 2]> {
        let _ = path;
        None
    }
}

/// An open file of a [`Disk`].
pub trait DiskFile: Read + Write + Seek + Send {
    /// Makes the file's contents durable.
    fn sync(&mut self) -> io::Result<()>;
    /// Starts writing the file's contents to disk without waiting, which shortens a later sync.
    fn start_sync(&mut self) {}
    /// Truncates the file to `len` bytes.
    fn truncate(&mut self, len: u64) -> io::Result<()>;
    /// Says that reading more than is asked for would not pay.
    fn expect_random_reads(&mut self) {}
    /// Fills equal pieces of `out` from each of `offsets`. The file's position is unspecified afterwards.
    fn read_pieces(&mut self, offsets: &[u64], out: &mut [u8]) -> io::Result<()> {
        pieces(offsets, out).try_for_each(|(offset, piece)| {
            self.seek(SeekFrom::Start(offset)).and_then(|_| self.read_exact(piece))
        })
    }
    /// Writes `bytes` at `offset`. The file's position is unspecified afterwards.
    fn write_piece(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.seek(SeekFrom::Start(offset)).and_then(|_| self.write_all(bytes))
    }
}

fn pieces<'a>(offsets: &'a [u64], out: &'a mut [u8]) -> impl Iterator<Item = (u64, &'a mut [u8])> {
    let len = (out.len() / offsets.len().max(1)).max(1);
    offsets.iter().copied().zip(out.chunks_mut(len))
}

/// The local file system.
#[derive(Clone, Copy, Debug)]
pub struct LocalDisk;

impl Disk for LocalDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::create(path)?))
    }

    fn open(&self, path: &Path, for_writing: bool) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::options().read(true).write(for_writing).open(path)?))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        // Windows cannot open a folder as a file, and its file system journals directory entries itself.
        if cfg!(windows) { Ok(()) } else { File::open(path)?.sync_all() }
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let file = File::create(path)?;
        file.try_lock()?;
        Ok(Box::new(Lock(file)))
    }

    #[cfg(target_os = "linux")]
    fn free_and_total_bytes(&self, path: &Path) -> Option<[u64; 2]> {
        let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
        Some([disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize)))
    }
}

struct Lock(File);

/// Unlocks explicitly, since closing the file does not release the lock while a newly forked child shares it.
impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl DiskFile for File {
    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }

    /// Linux starts writing back dirty pages when it is advised that they are not needed again.
    #[cfg(target_os = "linux")]
    fn start_sync(&mut self) {
        let _ = rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed);
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    #[cfg(target_os = "linux")]
    fn expect_random_reads(&mut self) {
        let _ = rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::Random);
    }

    /// Takes what the page cache has, and has the kernel read all the rest at once before it waits for any.
    #[cfg(target_os = "linux")]
    fn read_pieces(&mut self, offsets: &[u64], out: &mut [u8]) -> io::Result<()> {
        use std::os::unix::fs::FileExt;

        use rustix::io::{ReadWriteFlags, preadv2};

        let mut missing = Vec::new();
        for (offset, piece) in pieces(offsets, out) {
            let len = piece.len();
            if preadv2(&*self, &mut [io::IoSliceMut::new(piece)], offset, ReadWriteFlags::NOWAIT)
                != Ok(len)
            {
                let _ = rustix::fs::fadvise(
                    &*self,
                    offset,
                    (len as u64).try_into().ok(),
                    rustix::fs::Advice::WillNeed,
                );
                missing.push((offset, piece));
            }
        }
        missing.into_iter().try_for_each(|(offset, piece)| self.read_exact_at(piece, offset))
    }

    #[cfg(unix)]
    fn write_piece(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::write_all_at(self, bytes, offset)
    }
}

/// Converts an I/O error into an error that names the file. A missing or truncated file counts as damaged.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::NotFound => FileFault::Damaged.at(path, "it is missing"),
        ErrorKind::UnexpectedEof => FileFault::Damaged.at(path, "it is cut short"),
        _ => FileFault::Io.at(path, error),
    }
}

/// Fails unless `bytes` more fit on the disk of `path`, and leave the journal its room. Returns how many more would fit.
pub(super) fn check_room(disk: &dyn Disk, path: &Path, bytes: u64) -> ps_core::Result<u64> {
    let Some([free, total]) = disk.free_and_total_bytes(path) else { return Ok(u64::MAX) };
    let left_free = MOST_LEFT_FREE_BYTES.min(total / 8);
    free.checked_sub(left_free.saturating_add(bytes)).ok_or_else(|| {
        let problem = format_args!("the disk has {free} bytes free, and the journal needs {left_free}, so {bytes} more do not fit");
        FileFault::Io.at(path, problem)
    })
}

/// Opens a file for reading, and returns it with its length.
pub(super) fn open(disk: &dyn Disk, path: &Path) -> ps_core::Result<(Box<dyn DiskFile>, u64)> {
    let open = || {
        let mut file = disk.open(path, false)?;
        let len = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        Ok((file, len))
    };
    open().map_err(at(path))
}

/// The numbers in the `names` that consist of `prefix`, a number and `suffix`, in ascending order.
pub(super) fn numbered(names: &[String], prefix: &str, suffix: &str) -> Vec<u64> {
    let number = |name: &String| {
        let digits = name.strip_prefix(prefix)?.strip_suffix(suffix)?;
        digits
            .parse()
            .ok()
            .filter(|number: &u64| *number < 1 << 62 && format!("{number:08}") == digits)
    };
    let mut numbers: Vec<_> = names.iter().filter_map(number).collect();
    numbers.sort_unstable();
    numbers
}
