//! Reads graphs and test triples from files, in the formats that datasets are published in.
//!
//! `formats` opens a file, and `layout` finds its triples. This module numbers them and builds the graph. `nodes` adds
//! display names and types, and `held_out` reads test triples for a trained model.

mod formats;
mod held_out;
mod layout;
mod nodes;

use std::path::{Path, PathBuf};

use foldhash::HashSet;

pub use self::formats::{Columns, ReadOptions};
use self::formats::{Opened, header, rows};
pub(crate) use self::formats::{Row, SplitFiles, Words, clean, open_table};
pub use self::held_out::HeldOut;
use self::layout::{Doubts, openke, rdf, read_table};
pub(crate) use self::nodes::read_nodes;
use crate::base::{Error, Result, TripleSample};
use crate::graph::{Names, Split};

const MAX_NAME_BYTES: usize = 64 << 10;

/// A report of how a graph was read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    /// A report for each file of triples.
    pub files: Vec<FileReport>,
    /// The splits that had no file, and were held out of the training triples instead.
    pub drawn: Vec<Split>,
    /// Warnings about input that may have been misread.
    pub warnings: Vec<String>,
}

/// A report of how one file was read.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct FileReport {
    /// The file.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// Phrases that describe the detected format, encoding, header and columns.
    pub format: Vec<String>,
    /// The number of distinct triples.
    pub triples: usize,
    /// The number of repeated triples, which were dropped.
    pub duplicates: usize,
    /// The number of RDF statements that were skipped because their object is a literal.
    pub literals: usize,
    /// The names of the first few triples.
    pub sample: Vec<[String; 3]>,
    #[serde(skip)]
    doubts: Doubts,
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// One triple as a file states it, before its names are numbered.
pub(crate) struct Statement<'a> {
    pub(crate) names: [&'a str; 3],
    /// The display name and the type of the head and of the tail. A missing value is empty.
    details: [[&'a str; 2]; 2],
}

/// A callback that consumes a statement, or returns what is wrong with it.
type Take<'a> = dyn FnMut(Statement<'_>) -> Result<(), String> + 'a;

impl Reading {
    /// Reads the distinct triples of a file, in the order of their first appearance, and adds the file's report.
    pub(crate) fn read(
        &mut self,
        path: &Path,
        options: &ReadOptions,
        names: &mut Names,
    ) -> Result<Vec<TripleSample>> {
        let (mut triples, mut distinct, mut sample, mut count) =
            (Vec::new(), HashSet::default(), Vec::new(), 0);
        let mut report = each_statement(path, options, &mut |statement| {
            let triple = number(names, statement.names, statement.details)?;
            sample.extend((count < 3).then(|| statement.names.map(String::from)));
            triples.extend(distinct.insert(triple).then_some(triple));
            count += 1;
            Ok(())
        })?;
        (report.triples, report.duplicates, report.sample) =
            (triples.len(), count - triples.len(), sample);
        let doubts = report.doubts.in_words(&report.sample, &triples);
        self.warnings.extend(doubts.map(|doubt| format!("{}: {doubt}", path.display())));
        self.files.push(report);
        Ok(triples)
    }

    /// The error for a graph with nothing to train on.
    pub(crate) fn emptiness(&self) -> Error {
        match self.files.first() {
            Some(FileReport { path, literals: 0, .. }) => Error::file(path, "it holds no triples"),
            Some(FileReport { path, .. }) => {
                Error::file(path, "it holds no triples but those of literals, which are skipped")
            }
            None => Error::Setting { problem: "the graph has no triples".into() },
        }
    }
}

pub(crate) fn each_statement(
    path: &Path,
    options: &ReadOptions,
    take: &mut Take<'_>,
) -> Result<FileReport> {
    let mut report = FileReport { path: path.into(), ..FileReport::default() };
    if openke::is_split(path) {
        options.refuse_layout(path)?;
        return openke::read(&mut report, take).map(|()| report);
    }
    match rows::open(path, options.separator, 3, &mut report.format)? {
        Opened::Rdf(syntax, bytes) => {
            options.refuse_layout(path)?;
            rdf::read(syntax, bytes, &mut report, take)?;
        }
        Opened::Rows(rows) => read_table(rows, options, &mut report, take)?,
    }
    Ok(report)
}

/// Like [`triple`](Self::triple), but first checks that the names are valid.
pub(crate) fn number(
    names: &mut Names,
    triple: [&str; 3],
    details: [[&str; 2]; 2],
) -> Result<TripleSample, String> {
    for (name, role) in triple.into_iter().zip(header::ROLES) {
        if name.is_empty() {
            return Err(format!("the {role} is empty"));
        }
        if name.len() > MAX_NAME_BYTES || name.contains('\n') {
            return Err(format!(
                "the {role} has a line break or more than {MAX_NAME_BYTES} bytes; is a quote left open?"
            ));
        }
    }
    names.triple(triple, details).ok_or_else(|| format!("a graph holds at most {} names", u32::MAX))
}
