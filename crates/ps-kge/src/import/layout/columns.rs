//! Chooses the columns of a table's heads, relations and tails, or refuses with a `--columns` that works.

use std::path::Path;

use super::advice::columns_flag;
use super::header_row::{self, REMARKS, is_unique, named};
use super::marks::{Role, answer, is_blank, split_named};
use super::sample::Sample;
use crate::base::{Error, Result};
use crate::import::formats::{
    Columns, HeaderWords, ReadOptions, Row, Rows, TripleHeader, plain_name,
};

/// What Gephi and Neo4j write in a column called `type` or `label`, beside the relation.
const KINDS_OF_ROW: [&str; 5] = ["directed", "undirected", "mixed", "node", "relationship"];
const MEASURES: [&str; 9] =
    ["weight", "score", "confidence", "probability", "count", "rating", "time", "date", "year"];

/// Where a table has its triples.
#[derive(Debug)]
pub(super) struct Layout {
    pub(super) header: Option<Row>,
    /// The number of rows before the first triple.
    pub(super) start: usize,
    /// The columns of the head and of the tail.
    pub(super) ends: [usize; 2],
    /// `None` if all rows are of one relation.
    pub(super) relation: Option<usize>,
    /// The columns of the display name and the type, for the head and for the tail.
    pub(super) details: [[Option<usize>; 2]; 2],
    /// The most cells in a row. A wider row probably has a separator inside a name.
    pub(super) width: usize,
    /// The columns that are named like a relation's, but whose first rows hold [something else](is_no_relation).
    pub(super) passed_over: Vec<usize>,
    /// Whether each cell after the relation is a tail, as in Cytoscape's SIF.
    pub(super) has_many_tails: bool,
}

/// Whether `cell` is a truth value under the header `label`, or says what kind of row this is.
pub(super) fn is_no_relation(word: &str, cell: &str) -> bool {
    (word == "label" && answer(cell).is_some())
        || KINDS_OF_ROW.iter().any(|kind| kind.eq_ignore_ascii_case(cell))
}

impl Layout {
    pub(super) fn find(path: &Path, rows: &Rows, options: &ReadOptions) -> Result<Self> {
        let (header, mut start) = header_row::find(path, rows, options)?;
        let has_many_tails = plain_name(path).1 == "sif"
            && header.is_none()
            && options.columns.is_none()
            && !options.is_verbatim
            && !has_further_columns(&rows.first);
        if has_many_tails {
            start = rows.first.iter().take_while(|row| row.is_comment()).count();
        }
        let sample = Sample {
            path,
            header: header.map(|place| &rows.first[place]),
            data: &rows.first[start..],
        };
        let mut passed_over = Vec::new();
        let columns = match (&options.columns, sample.header) {
            (Some(Columns::Numbers(numbers)), _) => numbers.clone(),
            (Some(Columns::Names(names)), header) => {
                header.and_then(|header| named(header, names)).unwrap_or_default()
            }
            (None, Some(header)) => sample.by_header(header, options, &mut passed_over)?,
            (None, None) if has_many_tails => vec![0, 1, 2],
            (None, None) => sample.by_place(rows.first[..start].last(), options)?,
        };
        let (ends, relation) = match columns[..] {
            [head, tail] => ([head, tail], None),
            [head, relation, tail] => ([head, tail], Some(relation)),
            _ => return Err(Error::setting("expected two or three columns")),
        };
        let words = sample.header.map(HeaderWords::new);
        let details = ends.map(|end| {
            let details = words.as_ref().map_or([None; 2], |words| words.details(end));
            details.map(|detail| detail.filter(|detail| !columns.contains(detail)))
        });
        let width = match sample.header {
            Some(header) => header.cells.len(),
            None if options.columns.is_some() || has_many_tails => usize::MAX,
            None => sample.width().max(columns.len()),
        };
        Ok(Self {
            header: sample.header.cloned(),
            start,
            ends,
            relation,
            details,
            width,
            passed_over,
            has_many_tails,
        })
    }

    /// Whether `column` is part of the triple, or describes its head or its tail.
    pub(super) fn uses(&self, column: usize) -> bool {
        self.ends.contains(&column)
            || self.relation == Some(column)
            || self.details.as_flattened().contains(&Some(column))
    }
}

/// Whether the rows of a `.sif` file go on with attributes, and not with tails: they are numbers, or have a header.
fn has_further_columns(rows: &[Row]) -> bool {
    let [first, rest @ ..] = rows else { return false };
    let is_figures = |row: &Row| row.cells.iter().skip(3).all(|cell| cell.parse::<f64>().is_ok());
    first.width() > 3
        && rest.iter().all(|row| row.cells.len() == first.cells.len())
        && (rows.iter().all(is_figures) || (rest.len() > 1 && is_unique(first, rest)))
}

impl Sample<'_> {
    fn by_header(
        &self,
        header: &Row,
        options: &ReadOptions,
        passed_over: &mut Vec<usize>,
    ) -> Result<Vec<usize>> {
        let words = HeaderWords::new(header);
        let is_measure =
            |column| MEASURES.iter().any(|measure| words.word(column).contains(measure));
        let is_beside = |column| {
            words.word(column).is_empty()
                || Role::of(words.word(column), false) != Role::Unknown
                || is_measure(column)
                || REMARKS.iter().any(|remark| words.word(column).starts_with(remark))
        };
        let others: Vec<_> = (0..header.cells.len()).filter(|&column| !is_beside(column)).collect();
        let ends = match TripleHeader::find(header) {
            Some(TripleHeader::Whole([head, first, tail])) => {
                // An export may list all of its nodes first.
                let has_no_triples = self.filled(head).next().is_none();
                for relation in [first].into_iter().chain(words.relations()) {
                    // A stray value among truth values does not make them relations.
                    let (unlike, like): (Vec<_>, Vec<_>) = self
                        .filled(relation)
                        .filter(|cell| !is_blank(cell))
                        .partition(|cell| !is_no_relation(words.word(relation), cell));
                    let is_empty = like.is_empty() && unlike.is_empty();
                    let is_other = is_empty || like.len() > 3 * unlike.len();
                    if options.is_verbatim
                        || !is_other
                        || (is_empty && (relation == first || has_no_triples))
                    {
                        return Ok(vec![head, relation, tail]);
                    }
                    passed_over.push(relation);
                }
                Some([head, tail])
            }
            Some(TripleHeader::Ends(ends)) => Some(ends),
            None if words.has_relation_between() => return Ok(vec![0, 1, 2]),
            None if header.width() == 2 => Some([0, 1]),
            None if others.len() == 2 && others.iter().all(|&column| column < 3) => {
                Some([others[0], others[1]])
            }
            None => words.numbered_pair().map(|(_, ends)| ends),
            Some(TripleHeader::Unclear) => None,
        };
        let Some(ends) = ends else {
            let problem = format!(
                "its header does not say which of {} are the head, the relation and the tail",
                header.cells.join(", ")
            );
            let may_be_triple = header.line > 0
                && header.width() == 3
                && !self.is_figures(1)
                && 2 * self.distinct(1).len() <= self.data.len();
            let no_header = if may_be_triple && !self.is_figures(0) {
                "\n  If that row is a triple, say --no-header"
            } else {
                ""
            };
            return Err(Error::file(
                self.path,
                problem + &self.advice(self.header, None) + no_header,
            ));
        };
        let details = ends.map(|end| words.details(end));
        let has_measure = (0..header.cells.len()).any(is_measure);
        let may_be_relation = |&column: &usize| {
            !(ends.contains(&column)
                || details.as_flattened().contains(&Some(column))
                || passed_over.contains(&column)
                || is_beside(column)
                || (has_measure && self.is_figures(column))
                || self.filled(column).all(|cell| split_named(cell).is_some()))
        };
        match (0..header.cells.len())
            .filter(may_be_relation)
            .min_by_key(|&column| self.distinct(column).len())
        {
            None => {
                let is_still_empty = |&column: &usize| {
                    !ends.contains(&column)
                        && !details.as_flattened().contains(&Some(column))
                        && self.filled(column).next().is_none()
                };
                passed_over.extend(others.into_iter().filter(is_still_empty));
                Ok(ends.into())
            }
            Some(relation) => {
                let advice = self.advice(self.header, Some([ends[0], relation, ends[1]]));
                Err(Error::file(
                    self.path,
                    format_args!("its header names no column as the relation{advice}"),
                ))
            }
        }
    }

    /// The columns of a table without a header: the first three that are not empty. Any further columns must hold only
    /// numbers, dates or marks.
    fn by_place(&self, title: Option<&Row>, options: &ReadOptions) -> Result<Vec<usize>> {
        let used: Vec<_> =
            (0..self.width()).filter(|&column| self.filled(column).next().is_some()).collect();
        let (&[head, relation, tail], extra) = match used.split_first_chunk() {
            Some(columns) => columns,
            None if self.width() == 2 => return Ok(vec![0, 1]),
            None => return Ok(vec![0, 1, 2]),
        };
        let is_marks = |column| {
            self.filled(column).all(|cell| answer(cell).is_some() || split_named(cell).is_some())
        };
        let is_extra = |&column: &usize| self.is_figures(column) || is_marks(column);
        let has_count =
            title.is_some_and(|row| row.filled() == 1 && row.cell(0).parse::<u64>().is_ok());
        let problem = if !extra.is_empty() && (!extra.iter().all(is_extra) || self.is_figures(head))
        {
            let header = Some(&self.data[0])
                .filter(|first| self.data.len() > 1 && is_unique(first, &self.data[1..]));
            format!(
                "it has {} columns and no header that says which are the head, the relation and the tail. \
                 If names contain spaces, separate the fields with tabs{}",
                used.len(),
                self.advice(header, None)
            )
        } else if options.is_verbatim {
            return Ok(vec![head, relation, tail]);
        } else if self.filled(tail).all(|cell| cell == "{}") {
            // NetworkX writes each edge's attributes after it.
            return Ok(vec![head, relation]);
        } else if has_count && used.iter().all(|&column| self.is_figures(column)) {
            "it starts with a count, as OpenKE's files do, but entity2id.txt is missing beside it.\n  \
             To use the numbers as names, in OpenKE's order of head, tail and relation, say --columns htr"
                .into()
        } else if self.is_weighted_pairs([head, relation, tail]) {
            format!(
                "its rows look like pairs with a score.\n  If they are, say {}\n  If the numbers are tails, say {}",
                columns_flag(None, &[head, relation]),
                columns_flag(None, &[head, relation, tail])
            )
        } else {
            return Ok(vec![head, relation, tail]);
        };
        Err(Error::line(self.path, self.data[0].line, problem))
    }

    /// Whether the third column is a measure, and the second holds entities.
    fn is_weighted_pairs(&self, [first, second, third]: [usize; 3]) -> bool {
        let has_fractions = self
            .filled(third)
            .any(|cell| cell.parse::<f64>().is_ok_and(|value| value.fract() != 0.0));
        let seconds = self.distinct(second);
        self.filled(third).all(|cell| cell.parse::<f64>().is_ok())
            && (has_fractions || !(self.is_figures(first) || self.is_figures(second)))
            && (!seconds.is_disjoint(&self.distinct(first))
                || (self.data.len() >= 20 && 4 * seconds.len() > self.data.len()))
    }
}
