//! Why reading, training or saving failed.

use std::io;
use std::path::{Path, PathBuf};

use ps_worker::WorkerError;

use crate::Embeddings;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why reading, training or saving failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// The system refused to read or write a file.
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },

    /// A line of a data file is malformed.
    #[error("{} line {line}: {problem}", path.display())]
    Line { path: PathBuf, line: u64, problem: String },

    /// A file or folder is not what it should be.
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },

    /// A setting is impossible.
    #[error("{problem}")]
    Setting { problem: String },

    /// A run cannot be resumed or joined with this data or this option.
    #[error("cannot go on with the run: it has {planned}, not {asked}")]
    Conflict { planned: String, asked: String },

    /// No entity or relation has this name, or several do.
    #[error("{problem}")]
    Name { problem: String },

    /// The weights or the loss stopped being finite. `kept` has the best weights from before that.
    #[error("{cause}")]
    Diverged { cause: WorkerError, kept: Option<Box<Embeddings>> },

    /// A worker or the server failed.
    #[error(transparent)]
    Training(#[from] WorkerError),
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }

    pub(crate) fn line(path: &Path, line: u64, problem: impl std::fmt::Display) -> Self {
        Self::Line { path: path.into(), line, problem: problem.to_string() }
    }

    pub(crate) fn file(path: &Path, problem: impl std::fmt::Display) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }
}

impl From<ps_core::Error> for Error {
    fn from(error: ps_core::Error) -> Self {
        match error {
            ps_core::Error::File { path, problem, .. } => Self::File { path, problem },
            other => Self::Training(other.into()),
        }
    }
}
