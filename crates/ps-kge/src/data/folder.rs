//! Finds the file of each split.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

const EXTENSIONS: [&str; 3] = ["", ".txt", ".tsv"];

#[derive(Debug)]
pub(super) struct SplitFiles {
    pub(super) train: Option<PathBuf>,
    pub(super) valid: Option<PathBuf>,
    pub(super) test: Option<PathBuf>,
}

impl SplitFiles {
    /// The splits in the folder at `path`, or `path` itself as the only one.
    pub(super) fn find(path: &Path) -> Result<Self> {
        if !fs::metadata(path).map_err(Error::io(path))?.is_dir() {
            return Ok(Self { train: Some(path.into()), valid: None, test: None });
        }
        let entries = fs::read_dir(path)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut entries: Vec<_> = entries.map_err(Error::io(path))?;
        entries.sort();

        let find = |split: &str| {
            let names = EXTENSIONS.map(|extension| format!("{split}{extension}"));
            let mut found = entries
                .iter()
                .filter(|entry| names.iter().any(|name| entry.eq_ignore_ascii_case(name)));
            match (found.next(), found.next()) {
                (Some(one), Some(other)) => Err(Error::file(
                    path,
                    format_args!(
                        "both {} and {} could be the {split} file; keep one",
                        one.display(),
                        other.display()
                    ),
                )),
                (file, _) => Ok(file.map(|name| path.join(name))),
            }
        };
        Ok(Self { train: find("train")?, valid: find("valid")?, test: find("test")? })
    }
}
