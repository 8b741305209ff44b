//! What every other module uses: errors, triples, labels, embeddings and atomic file writing.

mod embeddings;
mod error;
mod files;
mod labels;
mod text;
mod triple;

pub use self::embeddings::{Embeddings, ModelKind};
pub use self::error::{Error, Result};
pub(crate) use self::files::{Existing, persist, temporary_file, write, write_with};
pub use self::labels::Labels;
pub(crate) use self::text::{
    as_typed, clean, composed, is_missing_marker, quoted, share_a_type, shell_word, split_types,
};
pub use self::triple::TripleSample;
pub(crate) use self::triple::{Numbers, Query, ROLES, evenly_spaced};
