//! The error type of this crate.

use std::io;
use std::path::{Path, PathBuf};

use ps_worker::{DeviceFault, FileFault, WorkerError};

use super::Embeddings;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why reading, training or saving failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system failed to read or write a file.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },

    /// A line of a data file is malformed.
    #[error("{} line {line}: {problem}", path.display())]
    #[non_exhaustive]
    Line {
        /// The data file.
        path: PathBuf,
        /// The line number, counted from 1.
        line: u64,
        /// What is wrong.
        problem: String,
    },

    /// A file or folder has the wrong contents.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong.
        problem: String,
    },

    /// The file was written by a later release, in a format that this release cannot read.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// A message with the file's format version and the supported one.
        problem: String,
    },

    /// A setting is invalid.
    #[error("{problem}")]
    #[non_exhaustive]
    Setting {
        /// What is wrong.
        problem: String,
    },

    /// A run cannot be resumed or joined, because the data or an option differs from the run's.
    #[error("cannot go on with the run: it has {planned}, not {asked}")]
    #[non_exhaustive]
    Conflict {
        /// The value that the run was started with.
        planned: String,
        /// The conflicting value that was requested.
        asked: String,
    },

    /// A name is invalid, matches no entity or relation, or matches several.
    #[error("{problem}")]
    #[non_exhaustive]
    Name {
        /// What is wrong.
        problem: String,
    },

    /// The weights or the loss stopped being finite.
    #[error("{cause}")]
    #[non_exhaustive]
    Diverged {
        /// The worker's error.
        cause: WorkerError,
        /// The best weights before the divergence, if at least one epoch finished.
        kept: Option<Box<Embeddings>>,
    },

    /// A worker or the server failed.
    #[error(transparent)]
    Training(#[from] WorkerError),
}

impl Error {
    /// The GPU fault that caused this error, if any.
    pub fn device_fault(&self) -> Option<DeviceFault> {
        let Self::Training(WorkerError::Server(ps_core::Error::Device { fault, .. })) = self else {
            return None;
        };
        Some(*fault)
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }

    pub(crate) fn line(path: &Path, line: u64, problem: impl std::fmt::Display) -> Self {
        Self::Line { path: path.into(), line, problem: problem.to_string() }
    }

    pub(crate) fn setting(problem: impl std::fmt::Display) -> Self {
        Self::Setting { problem: problem.to_string() }
    }

    pub(crate) fn file(path: &Path, problem: impl std::fmt::Display) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }
}

impl From<ps_core::Error> for Error {
    fn from(error: ps_core::Error) -> Self {
        match error {
            ps_core::Error::File { path, problem, fault: FileFault::NewerFormat } => {
                Self::NewerFormat { path, problem }
            }
            ps_core::Error::File { path, problem, .. } => Self::File { path, problem },
            other => Self::Training(other.into()),
        }
    }
}
