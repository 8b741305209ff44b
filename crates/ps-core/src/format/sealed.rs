//! Wraps JSON with a format version and a checksum, so that a damaged or too new file is detected.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::base::{FileFault, Result};

#[derive(Deserialize)]
struct Label {
    format_version: u32,
}

#[derive(Deserialize)]
struct Sealed<'a> {
    /// The checksum of the raw text of `contents`.
    crc32: u32,
    #[serde(borrow)]
    contents: &'a RawValue,
}

/// Serializes `contents` with its format version and checksum.
pub fn seal(format_version: u32, contents: &impl Serialize) -> String {
    let contents = serde_json::to_string(contents).expect("plain data");
    let crc32 = crc32fast::hash(contents.as_bytes());
    format!("{{\"format_version\":{format_version},\"crc32\":{crc32},\"contents\":{contents}}}\n")
}

/// Checks the format version and checksum of what [`seal`] wrote, and parses the contents. `path` only names the file
/// in errors.
pub fn unseal<T: DeserializeOwned>(format_version: u32, path: &Path, bytes: &[u8]) -> Result<T> {
    let damaged = |error| FileFault::Damaged.at(path, format_args!("it is damaged: {error}"));
    let label: Label = serde_json::from_slice(bytes).map_err(damaged)?;
    check_format(format_version, path, label.format_version)?;
    let Sealed { crc32, contents } = serde_json::from_slice(bytes).map_err(damaged)?;
    if crc32fast::hash(contents.get().as_bytes()) != crc32 {
        return Err(FileFault::Damaged.at(path, "it is damaged: its checksum does not match"));
    }
    serde_json::from_str(contents.get()).map_err(damaged)
}

/// Fails unless `found`, the format version of the file at `path`, is from 1 to `supported`.
pub fn check_format(supported: u32, path: &Path, found: u32) -> Result<()> {
    let problem = format_args!(
        "it has format version {found}, and this release reads up to version {supported}"
    );
    match found {
        _ if (1..=supported).contains(&found) => Ok(()),
        _ if found > supported => {
            Err(FileFault::NewerFormat.at(path, format_args!("{problem}; upgrade paramserve")))
        }
        _ => Err(FileFault::Damaged.at(path, problem)),
    }
}
