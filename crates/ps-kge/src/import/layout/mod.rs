//! Finds the triples in a file, which is a table, RDF or part of an OpenKE folder.

mod guesses;
mod openke;
mod rdf;
mod table;

use std::path::Path;

use self::guesses::Guesses;
use crate::base::Result;
use crate::graph::FileReport;
use crate::import::formats::{Opened, ReadOptions, open};

/// One triple as a file states it, before its names are numbered.
pub(crate) struct Statement<'a> {
    pub(crate) names: [&'a str; 3],
    /// The display name and the type of the head and of the tail. A missing value is empty.
    pub(crate) details: [[&'a str; 2]; 2],
}

/// A callback that consumes a statement, or returns what is wrong with it.
pub(crate) type StatementSink<'a> = dyn FnMut(Statement<'_>) -> Result<(), String> + 'a;

/// Passes each triple of a file to `take`. Returns the detected format, and the guesses that were made about a table.
pub(crate) fn each_statement(
    path: &Path,
    options: &ReadOptions,
    take: &mut StatementSink<'_>,
) -> Result<(FileReport, Guesses)> {
    let mut report = FileReport { path: path.into(), ..FileReport::default() };
    if openke::is_split(path) {
        options.refuse_layout(path)?;
        return openke::read(&mut report, take).map(|()| (report, Guesses::default()));
    }
    let guesses = match open(path, options.separator, 3, &mut report.format)? {
        Opened::Rdf(syntax, bytes) => {
            options.refuse_layout(path)?;
            rdf::read(syntax, bytes, &mut report, take).map(|()| Guesses::default())
        }
        Opened::Rows(rows) => table::read(rows, options, &mut report, take),
    }?;
    Ok((report, guesses))
}
