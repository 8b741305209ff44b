//! Finds the triples in a file: in the columns of a table, in RDF, or in the files of OpenKE.

mod doubts;
pub(crate) mod openke;
pub(crate) mod rdf;
mod table;

pub(crate) use self::doubts::Doubts;
pub(crate) use self::rdf::Syntax;
pub(crate) use self::table::read_table;
