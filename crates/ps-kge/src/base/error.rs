//! Why reading, training or saving failed.

use std::io;
use std::path::{Path, PathBuf};

use ps_worker::{DeviceFault, FileFault, WorkerError};

use crate::model::Embeddings;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why reading, training or saving failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused to read or write a file.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },

    /// A line of a data file is malformed.
    #[error("{} line {line}: {problem}", path.display())]
    #[non_exhaustive]
    Line {
        /// The file or folder.
        path: PathBuf,
        /// Counted from 1.
        line: u64,
        /// What is wrong.
        problem: String,
    },

    /// A file or folder is not what it should be.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong.
        problem: String,
    },

    /// A later release wrote the file.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// Both versions, in words.
        problem: String,
    },

    /// A setting is impossible.
    #[error("{problem}")]
    #[non_exhaustive]
    Setting {
        /// What is wrong.
        problem: String,
    },

    /// A run cannot be resumed or joined with this data or this option.
    #[error("cannot go on with the run: it has {planned}, not {asked}")]
    #[non_exhaustive]
    Conflict {
        /// What the run has.
        planned: String,
        /// What was asked for.
        asked: String,
    },

    /// No entity or relation has this name, or several do.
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
        /// Why.
        cause: WorkerError,
        /// The best weights from before, if an epoch was finished.
        kept: Option<Box<Embeddings>>,
    },

    /// A worker or the server failed.
    #[error(transparent)]
    Training(#[from] WorkerError),
}

impl Error {
    /// What went wrong with the GPU, if that is the cause.
    pub fn device_fault(&self) -> Option<DeviceFault> {
        match self {
            Self::Training(WorkerError::Server(ps_core::Error::Device { fault, .. })) => {
                Some(*fault)
            }
            _ => None,
        }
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
