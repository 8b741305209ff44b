//! Finds the files of each split in a folder.

use std::fs;
use std::path::{Path, PathBuf};

use crate::base::{Error, Result, shell_word};
use crate::graph::Split;

const EXTENSIONS: [&str; 12] =
    ["", "txt", "tsv", "csv", "tab", "sif", "dat", "nt", "ttl", "n3", "parquet", "pq"];
/// Data sets often have these beside a plain copy, which is then preferred.
const SECOND_EXTENSIONS: [&str; 6] = ["del", "jsonl", "ndjson", "json", "nq", "trig"];
const CODECS: [&str; 7] = [".snappy", ".zstd", ".zst", ".gzip", ".gz", ".lz4", ".brotli"];
const FALSE_WORDS: [&str; 4] = ["negatives", "negative", "neg", "false"];

/// Words in the name of a split's file that say nothing about it.
const FILLERS: [&str; 8] =
    ["triples", "edges", "set", "data", "of", "positives", "positive", "pos"];

/// The words for a split in the name of a file.
fn split_words(split: Split) -> &'static [&'static str] {
    match split {
        Split::Train => &["train", "training"],
        Split::Valid => &["valid", "validation", "val", "dev"],
        Split::Test => &["test", "testing"],
    }
}

/// The files that hold the true or the false triples of a split.
#[derive(Debug)]
pub(crate) struct SplitFiles {
    pub(crate) split: Split,
    pub(crate) is_false: bool,
    /// One file, or the parts of one table.
    pub(crate) parts: Vec<PathBuf>,
}

impl SplitFiles {
    /// The split files in the folder at `path`, the true triples first. One table is the training split.
    pub(crate) fn find(path: &Path) -> Result<Vec<Self>> {
        let one_table = |parts| Ok(vec![Self { split: Split::Train, is_false: false, parts }]);
        if !fs::metadata(path).map_err(Error::io(path))?.is_dir() {
            return one_table(vec![path.into()]);
        }
        let (entries, mut found) = (data_entries(path)?, Vec::new());
        for is_false in [false, true] {
            for split in Split::ALL {
                let parts = best_match(path, &entries, split, is_false)?;
                found.extend((!parts.is_empty()).then_some(Self { split, is_false, parts }));
            }
        }
        // Beside OpenKE's and LibKGE's numbered triples, files of false ones have layouts of their own.
        let is_numbered =
            |(stem, extension): (String, String)| stem.ends_with("2id") || extension == "del";
        if found.first().is_some_and(|files: &Self| is_numbered(plain_name(&files.parts[0]))) {
            found.retain(|files| !files.is_false);
        }
        let tables: Vec<_> = entries.into_iter().filter(|entry| is_table(entry)).collect();
        match &tables[..] {
            _ if !found.is_empty() => Ok(found),
            [_, ..] if tables.iter().all(|table| is_part(table)) => one_table(tables),
            // A column that partitions a table is only in the names of its folders, as in `relation=treats`.
            [only] if only.is_dir() && !only.is_symlink() && !plain_name(only).0.contains('=') => {
                Self::find(only)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Warnings for the files in `folder` that are named like a split which is not among those `found`.
    pub(crate) fn unread(folder: &Path, found: &[Self]) -> Vec<String> {
        let lacking = Split::ALL
            .into_iter()
            .filter(|&split| found.iter().all(|files| files.split != split || files.is_false));
        let entries =
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut unread: Vec<_> = entries
            .filter(|entry| {
                found.iter().all(|files| !files.parts.iter().any(|part| part.starts_with(entry)))
            })
            .collect();
        unread.sort();
        let warning = |split: Split| {
            let has_word = |entry: &&PathBuf| {
                plain_name(entry)
                    .0
                    .split(['_', '-', '.', ' '])
                    .any(|word| split_words(split).contains(&word))
            };
            let entry = unread.iter().find(has_word)?.display();
            Some(format!(
                "{entry} is not read; if it is the {split} split, unpack it and call it {split}.txt or the like"
            ))
        };
        lacking.filter_map(warning).collect()
    }

    /// The error for a folder that lacks the file of `split`.
    pub(crate) fn missing(folder: &Path, split: Split) -> Error {
        let entries = data_entries(folder).unwrap_or_default();
        let files = entries.iter().filter(|entry| entry.is_file() && is_table(entry));
        let example = files
            .max_by_key(|file| {
                (
                    !plain_name(file).0.contains("node"),
                    file.metadata().map_or(0, |about| about.len()),
                )
            })
            .map(|file| format!(", such as {}", shell_word(&file.to_string_lossy())));
        let problem = format!(
            "found no {split}.txt or the like; give a folder that has one, or a single file{}",
            example.unwrap_or_default()
        );
        Error::file(folder, problem)
    }
}

/// The files of the table at `path`, which is a file or a folder of parts.
pub(crate) fn parts_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let parts: Vec<_> = data_entries(path)?.into_iter().filter(|entry| is_table(entry)).collect();
    if parts.is_empty() || parts.iter().any(|part| part.is_dir()) {
        return Err(Error::file(
            path,
            "expected the parts of one table in it, and no further folders",
        ));
    }
    Ok(parts)
}

fn best_match(
    folder: &Path,
    entries: &[PathBuf],
    split: Split,
    is_false: bool,
) -> Result<Vec<PathBuf>> {
    let rank = |entry: &PathBuf| {
        let (stem, extension) = plain_name(entry);
        let is_piece = |part: &PathBuf| is_part(part) || plain_name(part).1 == "parquet";
        let is_second = entry.is_dir() || !EXTENSIONS.contains(&extension.as_str());
        let rank = match_rank(shard_of(&stem).0, split_words(split), is_false)?;
        (entry.is_file() || parts_of(entry).is_ok_and(|parts| parts.iter().all(is_piece)))
            .then_some((is_second, rank))
    };
    let best = entries.iter().filter_map(rank).min();
    let found: Vec<_> =
        entries.iter().filter(|entry| best.is_some() && rank(entry) == best).cloned().collect();
    let [first, rest @ ..] = &found[..] else { return Ok(found) };
    let (stem, extension) = plain_name(first);
    let (table, count) = shard_of(&stem);
    let is_of_table = |file: &PathBuf| {
        let (own_stem, own_extension) = plain_name(file);
        table != stem && shard_of(&own_stem).0 == table && own_extension == extension
    };
    let name = |file: &PathBuf| file.file_name().unwrap_or_default().display().to_string();
    let problem = match (rest.iter().find(|file| !is_of_table(file)), count) {
        (Some(other), _) => {
            let kind = if is_false { " of false triples" } else { "" };
            format!(
                "both {} and {} could be the {split} file{kind}; keep one",
                name(first),
                name(other)
            )
        }
        (None, Some(count)) if count != found.len() => {
            format!("it has {} of the {count} parts of the {split} split", found.len())
        }
        (None, _) => {
            return Ok(found
                .iter()
                .map(|entry| parts_of(entry))
                .collect::<Result<Vec<_>>>()?
                .concat());
        }
    };
    Err(Error::file(folder, problem))
}

/// For the stem of a shard, such as `train-00001-of-00004` or `train_part2`, the table's name and any number of shards.
/// `train_1` is no shard, since it may as well be a fold.
fn shard_of(stem: &str) -> (&str, Option<usize>) {
    for (place, _) in stem.match_indices(['_', '-', '.']) {
        let words: Vec<_> = stem[place + 1..].split(['_', '-', '.']).collect();
        let is_digits = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
        match words[..] {
            [number, "of", count, ..] if is_digits(number) => {
                return (&stem[..place], count.parse().ok());
            }
            [word, ..]
                if ((word.len() == 3 || (word.len() > 3 && word.starts_with('0')))
                    && is_digits(word))
                    || ["part", "shard"]
                        .iter()
                        .any(|start| word.strip_prefix(start).is_some_and(is_digits)) =>
            {
                return (&stem[..place], None);
            }
            _ => {}
        }
    }
    (stem, None)
}

/// How well a file's stem matches a split's `words`; lower is better. `train` beats `train2id`, which beats
/// `wn18-train` and `train_triples`. A file of false triples has a word such as `negatives` too.
fn match_rank(stem: &str, words: &[&str], is_false: bool) -> Option<usize> {
    let (marks, parts): (Vec<_>, Vec<_>) = stem
        .split(['_', '-', '.', ' '])
        .filter(|part| !FILLERS.contains(part) && part.parse::<u32>().is_err())
        .partition(|part| FALSE_WORDS.contains(part));
    let tests = [
        words.contains(&stem),
        stem.strip_suffix("2id").is_some_and(|stem| words.contains(&stem)),
        parts.last().is_some_and(|last| words.contains(last)),
    ];
    tests.into_iter().position(|holds| holds).filter(|_| marks.is_empty() != is_false)
}

/// A file's stem and its extension, in lower case and without the name of a compression.
pub(crate) fn plain_name(path: &Path) -> (String, String) {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    (
        CODECS.iter().find_map(|codec| stem.strip_suffix(codec)).unwrap_or(stem).into(),
        extension.into(),
    )
}

/// The data file with this `stem` in the same folder as `path`.
pub(crate) fn sibling(path: &Path, stem: &str) -> Option<PathBuf> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    data_entries(folder).ok()?.into_iter().find(|file| plain_name(file).0 == stem && file.is_file())
}

/// Whether an entry is more than a note beside the data, such as `LICENSE` or `README.txt`.
fn is_table(entry: &Path) -> bool {
    let (stem, extension) = plain_name(entry);
    stem != "readme" && (entry.is_dir() || !extension.is_empty() || is_part(entry))
}

/// Whether a file is named like `part-00000`, as Spark and Dask name theirs.
fn is_part(file: &Path) -> bool {
    file.is_file()
        && plain_name(file)
            .0
            .strip_prefix("part")
            .is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
}

/// The files and folders that may hold triples. Spark's own files start with `_`.
fn data_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = || {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()
    };
    let mut entries = paths().map_err(Error::io(folder))?;
    entries.retain(|entry| {
        let (stem, extension) = plain_name(entry);
        EXTENSIONS.iter().chain(&SECOND_EXTENSIONS).any(|known| *known == extension)
            && !stem.is_empty()
            && !stem.starts_with(['.', '~', '_'])
            && (entry.is_file() || entry.is_dir())
    });
    entries.sort();
    Ok(entries)
}
