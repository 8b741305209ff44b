//! Defines every type that is stored or sent as JSON, and the parts of the file formats that need no I/O.
//!
//! The types that the server works with derive no serialization. Each has a format type here, which lists its
//! serialized fields. Renaming or adding a field elsewhere therefore fails to compile until this folder says what
//! happens on disk and on the wire. `tests/protocol/expected/formats.txt` pins the exact bytes.

/// Implements `Serialize` and `Deserialize` for each type on the left by the format type on its right, which
/// derives them with `#[serde(remote)]`.
#[macro_export]
macro_rules! serialize_as {
    ($($type:ty => $format:ty,)+) => {$(
        impl ::serde::Serialize for $type {
            fn serialize<S: ::serde::Serializer>(&self, serializer: S) -> ::std::result::Result<S::Ok, S::Error> {
                <$format>::serialize(self, serializer)
            }
        }

        impl<'de> ::serde::Deserialize<'de> for $type {
            fn deserialize<D: ::serde::Deserializer<'de>>(deserializer: D) -> ::std::result::Result<Self, D::Error> {
                <$format>::deserialize(deserializer)
            }
        }
    )+};
}

mod error;
mod group;
mod ids;
mod log;
mod optimizer;
mod replication;
mod rounds;
mod safetensors;
mod sealed;
mod settings;
mod snapshot;
mod stats;
mod table;

pub(crate) use self::group::{GroupChange, GroupEntry, StoredGroup, StoredLog};
pub use self::log::LogRecord;
pub(crate) use self::log::{Contribution, ControlEvent, Entry, StoredPart, TermEntry};
pub use self::replication::EncodedRecord;
pub(crate) use self::rounds::{LeftOut, StoredRound};
pub use self::safetensors::{Header, TensorEntry};
pub use self::sealed::{check_format, seal, unseal};
pub use self::snapshot::StateSnapshot;
pub(crate) use self::snapshot::{
    Effect, History, JobEnd, Saved, StoredClient, StoredJob, StoredSnapshot, StoredTable,
    StoredWorker, are_plausible, ensure,
};

/// Leaves a field out while it is unset, so that what does not use a feature is stored as it is without that feature.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

const _: () =
    assert!(cfg!(target_endian = "little"), "files are little-endian, and are not converted");
