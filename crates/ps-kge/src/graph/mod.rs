//! The knowledge graph in memory: its names and splits, name lookup, a leakage audit and a synthetic example.

mod audit;
mod earlier;
mod false_triples;
mod family;
mod lookup;
mod mirrors;
mod names;
mod odd_names;
mod reading;
mod sides;
mod split;
mod suggestions;
mod triples;

pub use self::audit::Audit;
pub use self::lookup::Lookup;
pub(crate) use self::lookup::{Mismatch, find_relation};
pub(crate) use self::names::Names;
pub(crate) use self::odd_names::odd_names;
pub use self::reading::{FileReport, Reading};
pub(crate) use self::sides::{Sides, Types};
pub use self::triples::{Graph, Split};
