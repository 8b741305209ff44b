//! The storage folder, its settings, and the file system beneath it. File operations go through a trait, so that a test
//! can fail any of them or simulate a power cut.

mod folder;
mod settings;

use std::any::Any;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::Path;

use ps_core::{Error, FileFault};

pub use self::folder::FORMAT_VERSION;
pub(crate) use self::folder::{
    CHECKPOINT, DAMAGED, Folder, LOCK, MANIFEST, OLD, PARTIAL, checkpoint_path, create_all,
};
pub use self::settings::Storage;
pub(crate) use self::settings::StorageSettings;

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
}

/// An open file of a [`Disk`].
pub trait DiskFile: Read + Write + Seek + Send {
    /// Makes the file's contents durable.
    fn sync(&mut self) -> io::Result<()>;
    /// Starts writing the file's contents to disk without waiting, which shortens a later sync.
    fn start_sync(&mut self) {}
    /// Truncates the file to `len` bytes.
    fn truncate(&mut self, len: u64) -> io::Result<()>;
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
}

/// Converts an I/O error into an error that names the file. A missing or truncated file counts as damaged.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::NotFound => FileFault::Damaged.at(path, "it is missing"),
        ErrorKind::UnexpectedEof => FileFault::Damaged.at(path, "it is cut short"),
        _ => FileFault::Io.at(path, error),
    }
}

/// Opens a file for reading, and returns it with its length.
pub(super) fn open(disk: &dyn Disk, path: &Path) -> ps_core::Result<(Box<dyn DiskFile>, u64)> {
    let open = || {
        let mut file = disk.open(path, false)?;
        let len = file.seek(io::SeekFrom::End(0))?;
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
