//! Finds the triples in a file, which is a table, RDF or part of an OpenKE or LibKGE folder.

mod advice;
mod columns;
mod descriptions;
mod guesses;
mod header_row;
mod ids;
mod kgtk;
mod marks;
mod numbered;
mod rdf;
mod sample;
mod table;

use std::path::Path;

pub(crate) use self::descriptions::Descriptions;
use self::guesses::Guesses;
pub(crate) use self::ids::{IdColumns, whole_part};
pub(crate) use self::marks::Mark;
use self::marks::Survey;
use self::numbered::Scheme;
use crate::base::Result;
use crate::graph::FileReport;
use crate::import::formats::{Opened, ReadOptions, open};

/// One triple as a file states it, before its names are numbered. The names of an incomplete row may be empty.
pub(crate) struct Statement<'a> {
    /// The row's line, or in RDF the statement's number.
    pub(crate) line: u64,
    pub(crate) names: [&'a str; 3],
    /// The display name and the type of the head and of the tail. A missing value is empty.
    pub(crate) details: [[&'a str; 2]; 2],
}

/// A callback that consumes a statement, or returns what is wrong with it.
pub(crate) type StatementSink<'a> = dyn FnMut(Statement<'_>) -> Result<(), String> + 'a;

/// What is known of a file once all of its statements have been read.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub(crate) report: FileReport,
    pub(crate) guesses: Guesses,
    pub(crate) survey: Survey,
    pub(crate) ids: IdColumns,
    pub(crate) descriptions: Descriptions,
    /// Whether the file is a table without a column for the relation.
    pub(crate) lacks_relation: bool,
    pub(crate) has_header: bool,
}

/// Passes each triple of a file to `take`.
pub(crate) fn each_statement(
    path: &Path,
    options: &ReadOptions,
    take: &mut StatementSink<'_>,
) -> Result<Findings> {
    let mut found = Findings::default();
    found.report.path = path.into();
    if let Some(scheme) = Scheme::of(path) {
        options.refuse_layout(path)?;
        return scheme.read(options, &mut found.report, take).map(|()| found);
    }
    match open(path, options, true, &mut found.report.format)? {
        Opened::Rdf(syntax, bytes) => {
            options.refuse_layout(path)?;
            rdf::read(syntax, bytes, &mut found, take)?;
        }
        Opened::Rows(rows) => table::read(rows, options, &mut found, take)?,
    }
    Ok(found)
}
