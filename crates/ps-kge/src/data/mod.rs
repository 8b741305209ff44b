//! Graphs: what they are, and where they come from.

mod family;
mod folder;
mod graph;
mod held_out;
mod names;
mod split;
mod triple;
mod tsv;

pub use graph::{Graph, Labels};
pub use held_out::HeldOut;
pub(crate) use triple::Query;
pub use triple::TripleSample;
