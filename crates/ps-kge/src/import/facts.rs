//! Reads the files of a data set into the true and the false triples of each split.

use std::hash::Hash;
use std::path::Path;

use foldhash::HashSet;

use super::formats::{ReadOptions, SplitFiles};
use super::layout::{Descriptions, Findings, IdColumns, Mark, Statement, each_statement};
use crate::base::{Error, ROLES, Result};
use crate::graph::{FileReport, Reading, Split};

/// How many triples of each file are shown as a sample.
const SAMPLE: usize = 3;

/// Turns the names of a statement into a triple.
pub(super) trait Numbering {
    type Triple: Copy + Eq + Hash;

    fn number(&mut self, statement: &Statement<'_>) -> Result<Self::Triple, String>;

    /// Warnings about a file that has been read, with its `triples`.
    fn warnings(found: &Findings, triples: &[Self::Triple]) -> Vec<String>;

    /// Whether ids that are equal but mean different things would be merged.
    fn may_merge_ids(&self) -> bool;
}

/// A file whose rows are numbered, and not yet sorted by their marks.
struct File<'a, T> {
    files: &'a SplitFiles,
    found: Findings,
    /// An incomplete row has no triple.
    rows: Vec<Option<T>>,
    first_rows: Vec<[String; 3]>,
    /// The line of the first incomplete row, and the role that it lacks.
    first_gap: Option<(u64, &'static str)>,
}

impl<'a, T> File<'a, T> {
    fn read(
        path: &Path,
        files: &'a SplitFiles,
        options: &ReadOptions,
        numbering: &mut impl Numbering<Triple = T>,
    ) -> Result<Self> {
        let (mut rows, mut first_rows, mut first_gap) = (Vec::new(), Vec::new(), None);
        let found = each_statement(path, options, &mut |statement| {
            let gap = statement.names.iter().position(|name| name.is_empty());
            first_gap = first_gap.or(gap.map(|place| (statement.line, ROLES[place])));
            first_rows.extend((rows.len() < 100).then(|| statement.names.map(String::from)));
            rows.push(gap.is_none().then(|| numbering.number(&statement)).transpose()?);
            Ok(())
        })?;
        Ok(Self { files, found, rows, first_rows, first_gap })
    }

    /// Fails if the `parts` of one table state nothing, or if only some have a header.
    fn check_parts(parts: &[Self]) -> Result<()> {
        let mut filled = parts
            .iter()
            .filter(|part| part.rows.iter().any(Option::is_some) || part.found.report.literals > 0);
        let path = &parts[0].found.report.path;
        match (filled.next(), parts[0].first_gap) {
            (Some(first), _) => filled
                .find(|part| part.found.has_header != first.found.has_header)
                .map_or(Ok(()), |other| {
                    Err(Error::file(
                        &other.found.report.path,
                        "only some parts of its table have a header; give it to all, or join them",
                    ))
                }),
            (None, _) if parts[0].files.is_false => Ok(()),
            (None, Some((line, role))) => Err(Error::line(
                path,
                line,
                format_args!("the {role} is empty, and no row is complete"),
            )),
            (None, None) => Err(Error::file(path, "it holds no triples")),
        }
    }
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
    pub(super) fn read<N: Numbering<Triple = T>>(
        path: &Path,
        splits: &[SplitFiles],
        options: &ReadOptions,
        numbering: &mut N,
    ) -> Result<Self> {
        let mut all = Vec::new();
        for files in splits {
            let parts = files
                .parts
                .iter()
                .map(|part| File::read(part, files, options, numbering))
                .collect::<Result<Vec<_>>>()?;
            File::check_parts(&parts)?;
            all.extend(parts);
        }
        let (mut ids, mut values) = (IdColumns::default(), Vec::new());
        for File { found, .. } in &mut all {
            ids.join(std::mem::take(&mut found.ids));
            values.extend(found.survey.values());
        }
        values.sort_unstable();
        values.dedup();
        if !options.is_verbatim {
            ids.check_floats(path)?;
            numbering.may_merge_ids().then(|| ids.check_spaces(path)).transpose()?;
        }
        let mut facts = Self {
            true_triples: Default::default(),
            false_triples: Default::default(),
            reading: Reading::default(),
            descriptions: Vec::new(),
            seen: HashSet::default(),
            named_columns: Vec::new(),
            lacks_relation: false,
        };
        for mut file in all {
            file.found.survey.consider(&values);
            facts.add::<N>(file, options)?;
        }
        facts.seen = HashSet::default();
        facts.check_options(path, options)?;
        Ok(facts)
    }

    /// Sorts the rows of one file by their marks.
    fn add<N: Numbering<Triple = T>>(
        &mut self,
        file: File<'_, T>,
        options: &ReadOptions,
    ) -> Result<()> {
        let File { files, mut found, rows, first_rows, first_gap } = file;
        let path = &found.report.path.clone();
        let marks = if options.is_verbatim {
            Vec::new()
        } else {
            found.survey.marks(path, &mut found.report.format)?
        };
        if let Some(other) = marks
            .iter()
            .filter_map(|mark| mark.split)
            .find(|&split| files.split != Split::Train && split != files.split)
        {
            let problem = format!(
                "it is the {} file, but a column puts some of its rows into the {other} split; correct that column",
                files.split
            );
            return Err(Error::file(path, problem));
        }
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
        let mut warnings = N::warnings(&found, &triples);
        warnings.extend(found.survey.unnamed_label().filter(|_| found.report.false_triples > 0).map(|column| {
            format!(
                "the rows with 0 in column {column} are taken as false ({} in all); if that is no label, say --ignore-column {column}",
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
        Ok(())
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
