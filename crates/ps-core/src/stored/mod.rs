//! The pure parts of the file formats that several crates share.

mod header;
mod sealed;

pub use self::header::{Entry, Header};
pub use self::sealed::{check_format, seal, unseal};

const _: () =
    assert!(cfg!(target_endian = "little"), "files are little-endian, and are not converted");
