//! Reads the files of a data set into the true and the false triples of each split.

use std::hash::Hash;
use std::path::Path;

use foldhash::HashSet;

use super::formats::{ReadOptions, SplitFiles};
use super::layout::{Descriptions, Findings, Mark, Statement, each_statement};
use crate::base::{Error, ROLES, Result};
use crate::graph::{FileReport, Reading, Split};

/// How many triples of each file are shown as a sample.
const SAMPLE: usize = 3;

/// Turns the names of a statement into a triple.
pub(super) trait Numbering {
    type Triple: Copy + Eq + Hash;

    fn number(&mut self, statement: &Statement<'_>) -> Result<Self::Triple, String>;

    /// Checks a file that has been read, with its `triples`, and returns warnings.
    fn review(&self, found: &Findings, triples: &[Self::Triple]) -> Result<Vec<String>>;
}

/// The distinct triples of each split, in the order of their first appearance.
#[derive(Debug)]
pub(super) struct Facts<T> {
    pub(super) true_triples: [Vec<T>; 3],
    pub(super) false_triples: [Vec<T>; 3],
    pub(super) reading: Reading,
    pub(super) descriptions: Vec<Descriptions>,
    seen: HashSet<(T, Split, bool)>,
    /// The columns that the options name, and that some file has.
    named_columns: Vec<String>,
    lacks_relation: bool,
}

impl<T: Copy + Eq + Hash> Facts<T> {
    pub(super) fn read(
        path: &Path,
        splits: &[SplitFiles],
        options: &ReadOptions,
        numbering: &mut impl Numbering<Triple = T>,
    ) -> Result<Self> {
        let mut facts = Self {
            true_triples: Default::default(),
            false_triples: Default::default(),
            reading: Reading::default(),
            descriptions: Vec::new(),
            seen: HashSet::default(),
            named_columns: Vec::new(),
            lacks_relation: false,
        };
        for files in splits {
            let (before, mut first_gap) = (facts.seen.len(), None);
            for part in &files.parts {
                first_gap = first_gap.or(facts.read_file(part, files, options, numbering)?);
            }
            let has_literals =
                facts.reading.files.last().is_some_and(|file| file.literals + file.duplicates > 0);
            if facts.seen.len() == before && !has_literals {
                return Err(match first_gap {
                    Some((line, role)) => Error::line(
                        &files.parts[0],
                        line,
                        format_args!("the {role} is empty, and no row is complete"),
                    ),
                    None => Error::file(&files.parts[0], "it holds no triples"),
                });
            }
        }
        facts.seen = HashSet::default();
        facts.check_options(path, options)?;
        Ok(facts)
    }

    /// Adds the triples of one file. Returns the line of its first incomplete row, and the role that the row lacks.
    fn read_file(
        &mut self,
        path: &Path,
        files: &SplitFiles,
        options: &ReadOptions,
        numbering: &mut impl Numbering<Triple = T>,
    ) -> Result<Option<(u64, &'static str)>> {
        let (mut rows, mut first_rows, mut first_gap) = (Vec::new(), Vec::new(), None);
        let mut found = each_statement(path, options, &mut |statement| {
            let gap = statement.names.iter().position(|name| name.is_empty());
            first_gap = first_gap.or(gap.map(|place| (statement.line, ROLES[place])));
            first_rows.extend((rows.len() < 100).then(|| statement.names.map(String::from)));
            rows.push(gap.is_none().then(|| numbering.number(&statement)).transpose()?);
            Ok(())
        })?;
        let marks = if options.is_verbatim {
            Vec::new()
        } else {
            found.survey.marks(path, &mut found.report.format)?
        };
        let (report, mut triples, mut gaps) = (&mut found.report, Vec::new(), 0);
        for (number, row) in rows.into_iter().enumerate() {
            let Some(triple) = row else {
                gaps += 1;
                continue;
            };
            let Mark { is_false, split } = marks.get(number).copied().unwrap_or_default();
            let (is_false, split) = (is_false || files.is_false, split.unwrap_or(files.split));
            if !self.seen.insert((triple, split, is_false)) {
                report.duplicates += 1;
            } else if is_false {
                report.false_triples += 1;
                self.false_triples[split as usize].push(triple);
            } else {
                report
                    .sample
                    .extend(first_rows.get(number).filter(|_| triples.len() < SAMPLE).cloned());
                triples.push(triple);
                self.true_triples[split as usize].push(triple);
            }
        }
        (report.triples, report.incomplete) = (triples.len(), report.incomplete + gaps);
        let mut warnings = numbering.review(&found, &triples)?;
        warnings.extend(found.survey.unnamed_label().filter(|_| found.report.false_triples > 0).map(|column| {
            format!(
                "{} rows are taken as false for the 0 in column {column}; if that is no label, say --ignore-column {column}",
                found.report.false_triples
            )
        }));
        warnings.extend(first_gap.map(|(line, role)| {
            format!(
                "skipped {gaps} incomplete row{}, from line {line}, where the {role} is empty",
                if gaps == 1 { "" } else { "s" }
            )
        }));
        self.reading
            .warnings
            .extend(warnings.iter().map(|warning| format!("{}: {warning}", path.display())));
        self.reading.files.push(found.report);
        self.descriptions.push(found.descriptions);
        self.named_columns.extend(found.survey.named_columns);
        self.lacks_relation |= found.lacks_relation;
        Ok(first_gap)
    }

    /// Fails for an option that has applied to no file, which is probably mistyped.
    fn check_options(&self, path: &Path, options: &ReadOptions) -> Result<()> {
        let mut columns =
            options.false_if.iter().map(|rule| &rule.column).chain(&options.ignored_columns);
        let has_false =
            self.reading.files.iter().any(|FileReport { false_triples, .. }| *false_triples > 0);
        let problem =
            if let Some(column) = columns.find(|column| !self.named_columns.contains(column)) {
                format!("it has no column {column:?} beside those of its triples")
            } else if let Some(rule) = options.false_if.first().filter(|_| !has_false) {
                format!("no row has {:?} in the column {:?}", rule.value, rule.column)
            } else {
                return options.check_relation_name(path, self.lacks_relation);
            };
        Err(Error::file(path, problem))
    }
}
