//! Graphs: what they are, how they are split, and what is in them.

mod audit;
mod family;
mod graph;
mod held_out;
mod labels;
mod lookup;
mod mirrors;
mod names;
mod split;
mod triple;

pub use self::audit::Audit;
pub use self::graph::{Graph, Split};
pub use self::held_out::HeldOut;
pub use self::labels::Labels;
pub use self::lookup::Lookup;
pub(crate) use self::names::Names;
pub(crate) use self::triple::Query;
pub use self::triple::TripleSample;
