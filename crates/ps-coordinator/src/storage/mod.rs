//! Keeps a server's state in a folder, as checkpoints and a journal, so that what was acknowledged survives a crash.
//! Also recovers, inspects, reshards and rewinds such folders.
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
mod identity;
mod inspect;
mod journal;
mod recovery;
mod reshard;
mod retention;
mod rewind;
mod spill;

pub(crate) use self::checkpoint::{Chain, CheckpointPlan, IncomingCopy, OutgoingCopy, PIECE_BYTES};
pub use self::disk::{Disk, DiskFile, FORMAT_VERSION, LocalDisk, Storage};
pub(crate) use self::disk::{Folder, StorageSettings};
pub(crate) use self::identity::Identity;
pub use self::inspect::{CheckpointReport, FolderReport, inspect};
pub(crate) use self::journal::{Journal, read_tail};
pub use self::recovery::Recovery;
pub(crate) use self::recovery::{Opened, Store};
pub use self::reshard::reshard;
pub use self::rewind::rewind;
