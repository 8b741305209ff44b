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

pub use audit::Audit;
pub use graph::{Graph, Split};
pub use held_out::HeldOut;
pub use labels::Labels;
pub use lookup::Lookup;
pub(crate) use names::Names;
pub(crate) use triple::Query;
pub use triple::TripleSample;
