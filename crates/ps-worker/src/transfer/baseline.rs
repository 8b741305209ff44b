//! Works out what loading an earlier export gives, so that a new export can leave out what is still the same.
//!
//! The comparison is by hashes of the values. So the server tracks nothing, and the earlier export may be from before a
//! restart, a restore or a resharding.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use ps_core::advanced::{Header, TensorEntry};
use ps_core::limits::at_most;
use ps_core::{DType, Error, Result};
use twox_hash::XxHash3_64;

use super::file::{KEYS, LocatedTensor, PAGE_VALUES, REMOVED, TensorFile, VALUES, io_error};

/// In the metadata of an export of changes: the earlier export's path from its folder, and the digest of that baseline.
const SINCE: &str = "paramserve.since";
const DIGEST: &str = "paramserve.since_digest";
/// Also in that metadata, with a table's name appended: a [`Sample`] of the baseline.
const SAMPLE: &str = "paramserve.since_rows.";
const SAMPLE_ROWS: usize = 32;
const MOST_EXPORTS: usize = 10_000;

/// The tables as they are after loading a full export, and each export of changes since.
#[derive(Debug, Default)]
pub(super) struct Baseline {
    /// The canonical paths of those exports, newest first.
    pub(super) files: Vec<PathBuf>,
    tensors: BTreeMap<String, (TensorEntry, u64)>,
    /// Each row table's width and rows.
    rows: BTreeMap<String, (usize, RowHashes)>,
    samples: BTreeMap<String, Sample>,
}

/// The keys and hashes of a few rows from the newest export that has any of a table's rows. By these an import can tell
/// whether that export has been loaded.
#[derive(Debug, Default)]
pub(super) struct Sample(pub(super) Vec<(u64, u64)>);

impl Sample {
    /// The sample of `table` in an export's metadata. A full export has none.
    pub(super) fn read(header: &Header, table: &str) -> Self {
        let text = header.metadata.get(&format!("{SAMPLE}{table}"));
        let numbers =
            text.iter().flat_map(|text| text.split(' ')).map_while(|number| number.parse().ok());
        let numbers: Vec<u64> = numbers.collect();
        Self(numbers.as_chunks().0.iter().map(|&[key, hash]| (key, hash)).collect())
    }

    fn to_text(&self) -> String {
        self.0.iter().map(|(key, hash)| format!("{key} {hash}")).collect::<Vec<_>>().join(" ")
    }
}

pub(super) fn row_hash(key: u64, row: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(key, row)
}

/// The hash of each row, by key.
#[derive(Debug, Default)]
pub(super) struct RowHashes(HashMap<u64, u64>);

impl RowHashes {
    /// Whether the baseline has exactly this row. Ask once for each key.
    pub(super) fn take(&mut self, key: u64, row: &[u8]) -> bool {
        self.0.remove(&key) == Some(row_hash(key, row))
    }

    /// The keys that were never [taken](Self::take), sorted.
    pub(super) fn into_removed(self) -> Vec<u64> {
        let mut keys: Vec<_> = self.0.into_keys().collect();
        keys.sort_unstable();
        keys
    }
}

impl Baseline {
    /// Reads the export at `path`, and the earlier ones that it builds on.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let (mut this, mut next) = (Self::default(), Some(path.to_owned()));
        while let Some(path) = next {
            at_most("exports that build on each other", this.files.len() + 1, MOST_EXPORTS)?;
            let (file, header) =
                TensorFile::open(&path).map_err(|error| match this.files.last() {
                    Some(later) => {
                        unusable(later, format_args!("its earlier export is lost: {error}"))
                    }
                    None => error,
                })?;
            let path = file.path.canonicalize().map_err(io_error(&file.path))?;
            next = header.metadata.get(SINCE).map(|earlier| path.with_file_name(earlier));
            this.files.push(path);
        }
        for path in this.files.clone().iter().rev() {
            let (mut file, header) = TensorFile::open(path)?;
            if header.metadata.get(DIGEST).is_some_and(|digest| *digest != this.digest()) {
                return Err(unusable(path, "its earlier export has been replaced"));
            }
            this.apply(&mut file, &header)?;
        }
        Ok(this)
    }

    /// The metadata of an export in the canonical `folder` that builds on this baseline.
    pub(super) fn metadata(&self, folder: &Path) -> Vec<(String, String)> {
        let Some(newest) = self.files.first() else { return Vec::new() };
        let relative = pathdiff::diff_paths(newest, folder).unwrap_or_else(|| newest.clone());
        let samples = self
            .samples
            .iter()
            .map(|(table, sample)| (format!("{SAMPLE}{table}"), sample.to_text()));
        [(SINCE.into(), relative.to_string_lossy().into()), (DIGEST.into(), self.digest())]
            .into_iter()
            .chain(samples)
            .collect()
    }

    pub(super) fn has_tensor(&self, entry: &TensorEntry, values: &[u8]) -> bool {
        let known = self.tensors.get(&entry.name);
        known.is_some_and(|(known, hash)| known == entry && *hash == XxHash3_64::oneshot(values))
    }

    /// The rows of `table`, if the baseline has that table with this `width`.
    pub(super) fn take_rows(&mut self, table: &str, width: usize) -> Option<RowHashes> {
        self.rows.remove(table).filter(|(known, _)| *known == width).map(|(_, rows)| rows)
    }

    fn digest(&self) -> String {
        let rows = self.rows.values().flat_map(|(_, rows)| rows.0.values());
        let hashes = self.tensors.values().map(|(_, hash)| hash).chain(rows);
        format!("{:016x}", hashes.fold(0_u64, |sum, &hash| sum.wrapping_add(hash)))
    }

    fn apply(&mut self, file: &mut TensorFile, header: &Header) -> Result<()> {
        let places: HashMap<_, _> =
            header.places().map(|located| (located.0.name.as_str(), located)).collect();
        for (entry, start) in header.places() {
            let part = |ending| {
                let table = entry.name.strip_suffix(VALUES)?;
                places.get(format!("{table}{ending}").as_str()).copied()
            };
            if let (Some(keys), Some(DType::F32), &[len, width @ (1..)]) =
                (part(KEYS), entry.dtype, &entry.shape[..])
                && let Some(keys) = file.keys(keys)?.filter(|keys| keys.len() == len)
            {
                self.apply_rows(file, (entry, start), width, &keys, part(REMOVED))?;
            } else if let Some(dtype) = entry.dtype {
                let hash = XxHash3_64::oneshot(file.read(start, dtype, &entry.shape)?.as_bytes());
                self.tensors.insert(entry.name.clone(), (entry.clone(), hash));
            }
        }
        Ok(())
    }

    fn apply_rows(
        &mut self,
        file: &mut TensorFile,
        (values, mut start): LocatedTensor<'_>,
        width: usize,
        keys: &[u64],
        removed: Option<LocatedTensor<'_>>,
    ) -> Result<()> {
        let table = &values.name[..values.name.len() - VALUES.len()];
        let removed = removed.map(|removed| file.keys(removed)).transpose()?.flatten();
        let earlier = self.take_rows(table, width).filter(|_| removed.is_some());
        let RowHashes(mut rows) = earlier.unwrap_or_default();
        removed.iter().flatten().for_each(|key| _ = rows.remove(key));
        rows.reserve(keys.len().saturating_sub(rows.len()));
        for keys in keys.chunks(PAGE_VALUES.div_ceil(width)) {
            let page = file.read(start, DType::F32, &[keys.len(), width])?;
            start += page.as_bytes().len() as u64;
            let hash = |(&key, row)| (key, row_hash(key, row));
            rows.extend(keys.iter().zip(page.as_bytes().chunks(4 * width)).map(hash));
        }
        let Sample(sample) = self.samples.entry(table.into()).or_default();
        sample.retain(|(key, _)| keys.is_empty() && rows.contains_key(key));
        let chosen = keys.iter().step_by(keys.len().div_ceil(SAMPLE_ROWS).max(1));
        sample.extend(chosen.map(|key| (*key, rows[key])));
        self.rows.insert(table.into(), (width, RowHashes(rows)));
        Ok(())
    }
}

fn unusable(export: &Path, problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "cannot tell what has changed since {}: {problem}; make a full export instead",
        export.display()
    ))
}
