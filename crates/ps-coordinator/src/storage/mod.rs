//! Checkpoints and the journal: what a server keeps in a folder, so that it survives a crash.
//!
//! ```
//! use ps_coordinator::{ParameterServer, Storage};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! let start = || ParameterServer::builder().storage(Storage::new(&folder)).start_with([vec![1.0_f32]]);
//! let server = start()?;
//! let (_, versions) = server.get_parameters("a")?;
//! server.update_parameters("a", [vec![1.0_f32]], &versions, 0.25)?;
//! drop(server);
//!
//! assert_eq!(start()?.get_parameters("a")?.0[0].as_slice::<f32>()?, [0.75]);
//! # Ok::<(), ps_coordinator::Error>(())
//! ```

mod checkpoint;
mod disk;
mod inspect;
mod journal;
mod recovery;
mod reshard;

pub(crate) use self::checkpoint::Draft;
pub(crate) use self::disk::Folder;
pub use self::disk::Storage;
#[doc(hidden)]
pub use self::disk::{Disk, DiskFile, LocalDisk};
pub use self::inspect::{CheckpointReport, FolderReport, inspect};
pub(crate) use self::journal::Journal;
pub use self::recovery::Recovery;
pub(crate) use self::recovery::{Opened, recover};
pub use self::reshard::reshard;

/// The version of the checkpoints and the journals that this release writes and reads.
pub const FORMAT_VERSION: u32 = 2;

/// Makes sure that someone hears of trouble that no caller is waiting for.
pub(crate) fn warn(message: impl std::fmt::Display) {
    if tracing::dispatcher::get_default(tracing::Dispatch::is::<tracing::subscriber::NoSubscriber>)
    {
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("warning: {message}\n").as_bytes(),
        );
    } else {
        tracing::warn!("{message}");
    }
}
