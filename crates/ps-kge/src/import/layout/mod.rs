//! Finds the triples in a file, which is a table, RDF or part of an OpenKE folder.

mod guesses;
pub(crate) mod openke;
pub(crate) mod rdf;
mod table;

pub(crate) use self::guesses::Doubts;
pub(crate) use self::rdf::Syntax;
pub(crate) use self::table::read_table;
