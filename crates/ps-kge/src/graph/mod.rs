//! The knowledge graph in memory: its names and splits, name lookup, a leakage audit and a synthetic example.

mod audit;
mod family;
mod lookup;
mod mirrors;
mod names;
mod reading;
mod split;
mod triples;

pub use self::audit::Audit;
pub use self::lookup::Lookup;
pub(crate) use self::lookup::find_relation;
pub(crate) use self::names::Names;
pub use self::reading::{FileReport, Reading};
pub use self::triples::{Graph, Split};
