//! The report of how a graph's files were read, which `import` fills in.

use std::path::{Path, PathBuf};

use super::Split;
use crate::base::Error;

/// A report of how a graph was read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    /// A report for each file of triples.
    pub files: Vec<FileReport>,
    /// The splits that had no file, and were held out of the training triples instead.
    pub drawn: Vec<Split>,
    /// Warnings about input that may have been misread.
    pub warnings: Vec<String>,
}

impl Reading {
    /// The error for a graph with nothing to train on.
    pub(crate) fn no_triples_error(&self) -> Error {
        match self.files.first() {
            Some(FileReport { path, triples: 1.., .. }) => {
                Error::file(path, "none of its triples is in the training split")
            }
            Some(FileReport { path, false_triples: 1.., .. }) => {
                Error::file(path, "all of its triples are marked as false")
            }
            Some(FileReport { path, literals: 0, .. }) => Error::file(path, "it holds no triples"),
            Some(FileReport { path, .. }) => {
                Error::file(path, "it holds no triples but those of literals, which are skipped")
            }
            None => Error::Setting { problem: "the graph has no triples".into() },
        }
    }
}

/// A report of how one file was read.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct FileReport {
    /// The file.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// Phrases that describe the detected format, encoding, header and columns.
    pub format: Vec<String>,
    /// The number of distinct true triples.
    pub triples: usize,
    /// The number of repeated triples, which were dropped.
    pub duplicates: usize,
    /// The number of distinct triples that are marked as false.
    pub false_triples: usize,
    /// The number of rows that were skipped because they lack a head, a relation or a tail.
    pub incomplete: usize,
    /// The number of statements that were skipped because their object is a literal.
    pub literals: usize,
    /// The names of the first few triples.
    pub sample: Vec<[String; 3]>,
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}
