//! Reads triples from files as people have them.
//!
//! `bytes` opens a file. `text` and `parquet` make `rows` of it, in which `header` and `layout` find the
//! triples. `rdf` and `openke` have layouts of their own.

mod bytes;
mod folder;
mod header;
mod layout;
mod lists;
mod nodes;
mod openke;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
mod rdf;
mod rows;
mod text;

use std::path::{Path, PathBuf};

use foldhash::HashSet;

pub(crate) use self::folder::SplitFiles;
pub(crate) use self::nodes::read_nodes;
pub use self::options::{Columns, ReadOptions};
use self::rows::Opened;
pub(crate) use self::rows::clean;
use crate::data::Names;
use crate::{Error, Result, Split, TripleSample};

const MAX_NAME_BYTES: usize = 64 << 10;

/// How a graph was read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    /// Its files of triples.
    pub files: Vec<FileReport>,
    /// The splits that had no file, and were held out of the training facts instead.
    pub drawn: Vec<Split>,
    /// What may have been misread.
    pub warnings: Vec<String>,
}

/// How one file was read.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct FileReport {
    /// The file.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// Its format, its encoding, its header and its columns, in words.
    pub format: Vec<String>,
    /// Its distinct triples.
    pub triples: usize,
    /// How many more times it has those.
    pub duplicates: usize,
    /// The statements whose object is a literal, and which were skipped.
    pub literals: usize,
    /// Its first few triples.
    pub sample: Vec<[String; 3]>,
    /// Why its first row may be no triple, and a column no relation.
    #[serde(skip)]
    doubts: Doubts,
}

#[derive(Clone, Copy, Debug, Default)]
struct Doubts {
    lacks_header: bool,
    has_guessed_order: bool,
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// One triple of a file, with what further columns say of its head and its tail.
struct Statement<'a> {
    names: [&'a str; 3],
    /// A display name and a type for each end, or nothing.
    details: [[&'a str; 2]; 2],
}

/// Takes a statement, or says what is wrong with it.
type Take<'a> = dyn FnMut(Statement<'_>) -> Result<(), String> + 'a;

impl Reading {
    /// The distinct triples of a file, in the order of their first appearance.
    pub(crate) fn read(
        &mut self,
        path: &Path,
        options: &ReadOptions,
        names: &mut Names,
    ) -> Result<Vec<TripleSample>> {
        let (mut triples, mut distinct, mut sample, mut count) =
            (Vec::new(), HashSet::default(), Vec::new(), 0);
        let mut report = each_statement(path, options, &mut |statement| {
            check_names(statement.names)?;
            let triple = names
                .triple(statement.names)
                .ok_or_else(|| format!("a graph holds at most {} names", u32::MAX))?;
            names.describe(triple.head, statement.details[0]);
            names.describe(triple.tail, statement.details[1]);
            sample.extend((count < 3).then(|| statement.names.map(String::from)));
            triples.extend(distinct.insert(triple).then_some(triple));
            count += 1;
            Ok(())
        })?;
        (report.triples, report.duplicates, report.sample) =
            (triples.len(), count - triples.len(), sample);
        self.warnings.extend(report.warnings(&triples));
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

impl FileReport {
    fn warnings(&self, triples: &[TripleSample]) -> Vec<String> {
        const LEAST_TRIPLES: usize = 20;
        let ([first, rest @ ..], path, mut warnings) = (triples, self.path.display(), Vec::new())
        else {
            return Vec::new();
        };
        if triples.len() < LEAST_TRIPLES {
            return warnings;
        }
        let shares_a_name = |fact: &TripleSample| {
            fact.relation == first.relation
                || [first.head, first.tail].iter().any(|&end| end == fact.head || end == fact.tail)
        };
        if self.doubts.lacks_header && !rest.iter().any(shares_a_name) {
            let names = self.sample[0].join(",");
            warnings.push(format!(
                "{path}: its first row was read as a triple, but has no name that another has; if it is a header, say --columns {names:?}"
            ));
        }
        if self.doubts.has_guessed_order {
            let distinct = |column: fn(&TripleSample) -> u32| {
                triples.iter().map(column).collect::<HashSet<_>>().len()
            };
            let (relations, ends) = (
                distinct(|fact| fact.relation),
                [distinct(|fact| fact.head), distinct(|fact| fact.tail)],
            );
            if let Some((order, count)) = ["rht", "htr"]
                .into_iter()
                .zip(ends)
                .min_by_key(|(_, count)| *count)
                .filter(|(_, count)| 2 * count <= relations)
            {
                warnings.push(format!(
                    "{path}: the column that was read as the relation has {relations} names, and another only {count}; if that one is the relation, say --columns {order}"
                ));
            }
        }
        warnings
    }
}

fn each_statement(path: &Path, options: &ReadOptions, take: &mut Take<'_>) -> Result<FileReport> {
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
        Opened::Rows(rows) => layout::read(rows, options, &mut report, take)?,
    }
    Ok(report)
}

fn check_names(names: [&str; 3]) -> Result<(), String> {
    for (name, role) in names.into_iter().zip(header::ROLES) {
        if name.is_empty() {
            return Err(format!("the {role} is empty"));
        }
        if name.len() > MAX_NAME_BYTES || name.contains('\n') {
            return Err(format!(
                "the {role} has a line break or more than {MAX_NAME_BYTES} bytes; is a quote left open?"
            ));
        }
    }
    Ok(())
}
