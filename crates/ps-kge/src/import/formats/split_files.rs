//! Finds the train, validation and test files in a folder.

use std::fs;
use std::path::{Path, PathBuf};

use crate::base::{Error, Result};

const EXTENSIONS: [&str; 12] =
    ["", "txt", "tsv", "csv", "tab", "sif", "dat", "nt", "ttl", "n3", "parquet", "pq"];
const TRAIN: &[&str] = &["train", "training"];
const VALID: &[&str] = &["valid", "validation", "val", "dev"];
const TEST: &[&str] = &["test", "testing"];

#[derive(Debug)]
pub(crate) struct SplitFiles {
    pub(crate) train: Option<PathBuf>,
    pub(crate) valid: Option<PathBuf>,
    pub(crate) test: Option<PathBuf>,
}

impl SplitFiles {
    /// The split files in the folder at `path`. If `path` is a file, it is the training split.
    pub(crate) fn find(path: &Path) -> Result<Self> {
        if !fs::metadata(path).map_err(Error::io(path))?.is_dir() {
            return Ok(Self { train: Some(path.into()), valid: None, test: None });
        }
        let files = data_files(path).map_err(Error::io(path))?;
        let find = |words: &[&str]| {
            let match_rank = |file: &&PathBuf| match_rank(&plain_name(file).0, words);
            let best = files.iter().filter_map(|file| match_rank(&file)).min();
            let mut found = files.iter().filter(|file| best.is_some() && match_rank(file) == best);
            match (found.next(), found.next()) {
                (Some(one), Some(other)) => {
                    let [one, other] =
                        [one, other].map(|file| file.file_name().unwrap_or_default().display());
                    Err(Error::file(
                        path,
                        format_args!(
                            "both {one} and {other} could be the {} file; keep one",
                            words[0]
                        ),
                    ))
                }
                (file, _) => Ok(file.cloned()),
            }
        };
        Ok(Self { train: find(TRAIN)?, valid: find(VALID)?, test: find(TEST)? })
    }
}

/// How well a file's stem matches a split's `words`; lower is better. `train` beats `train2id`, which beats
/// `wn18-train`, `train_triples` and `train-00000-of-00001`.
fn match_rank(stem: &str, words: &[&str]) -> Option<usize> {
    let parts: Vec<_> = stem
        .split(['_', '-', '.', ' '])
        .filter(|part| {
            !["triples", "set", "data", "of"].contains(part) && part.parse::<u32>().is_err()
        })
        .collect();
    let tests = [
        words.contains(&stem),
        stem.strip_suffix("2id").is_some_and(|stem| words.contains(&stem)),
        parts.last().is_some_and(|last| words.contains(last)),
    ];
    tests.into_iter().position(|holds| holds)
}

/// A file's stem and its extension, in lower case and without `.gz`.
pub(crate) fn plain_name(path: &Path) -> (String, String) {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    (stem.into(), extension.into())
}

/// The data file with this `stem` in the same folder as `path`.
pub(crate) fn sibling(path: &Path, stem: &str) -> Option<PathBuf> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    data_files(folder).ok()?.into_iter().find(|file| plain_name(file).0 == stem)
}

fn data_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let (stem, extension) = plain_name(file);
        EXTENSIONS.contains(&extension.as_str()) && !stem.starts_with(['.', '~']) && file.is_file()
    });
    files.sort();
    Ok(files)
}
