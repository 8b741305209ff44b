//! Reads files of candidate entities, of questions and of triples for a trained model.

use std::path::Path;

use super::Question;
use crate::base::{Error, Result, TripleSample};
use crate::graph::{Lookup, Mismatch};
use crate::import::{
    HeaderWords, ReadOptions, Row, Statement, each_statement, open_table, parts_of,
};

/// Suggestions compare a name with all of the graph's, so only this many rows of a file get them.
const ROWS_WITH_SUGGESTIONS: usize = 20;

/// A row of a file of questions or of triples.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InputRow<T> {
    /// The row's line in its file.
    pub line: u64,
    /// The head, the relation and the tail, as the file has them.
    pub names: [String; 3],
    /// What the row means in the model's graph, or why it means nothing.
    pub meaning: Result<T, String>,
}

impl Lookup<'_> {
    /// Reads a list of entities, or a table with a column of them. Returns the entities, and the names that the graph
    /// lacks. A name that several entities share selects them all.
    pub fn read_entities(
        &self,
        path: impl AsRef<Path>,
        options: &ReadOptions,
    ) -> Result<(Vec<u32>, Vec<String>)> {
        let path = path.as_ref();
        options.check()?;
        // Names may contain commas, so whole lines are tried before fields. A pipe can be read only once.
        let separators = [Some(b'\t'), Some(b','), Some(b';'), None];
        let tables = separators[..if path.is_file() { separators.len() } else { 1 }].iter().map(
            |&separator| {
                let rows = open_table(path, options, separator)?;
                Ok((self.entity_column(&rows.first), rows))
            },
        );
        let count =
            |table: &Result<((usize, usize), _)>| table.as_ref().ok().map(|((count, _), _)| *count);
        let ((_, column), rows) =
            tables.rev().max_by_key(count).expect("one separator is always tried")?;
        let (mut entities, mut unknown) = (Vec::new(), Vec::new());
        for row in rows.after(0) {
            let row = row?;
            let (name, is_first) = (row.cell(column), entities.is_empty() && unknown.is_empty());
            match self.matches(name) {
                found if !found.is_empty() => entities.extend(found),
                _ if name.is_empty() || (is_first && (row.is_comment() || is_header(&row))) => {}
                _ => unknown.push(name.to_owned()),
            }
        }
        match unknown.first() {
            _ if !entities.is_empty() => Ok((entities, unknown)),
            Some(name) => Err(Error::file(
                path,
                format_args!("the graph has none of its entities, such as {name:?}"),
            )),
            None => Err(Error::file(path, "it names no entities")),
        }
    }

    /// The first column with the most entities, and their number. A data frame's index counts only if it is alone.
    fn entity_column(&self, rows: &[Row]) -> (usize, usize) {
        let width = rows.iter().map(Row::width).max().unwrap_or(0);
        let has_index = width > 1 && rows[0].cell(0).is_empty();
        let count =
            |column| rows.iter().filter(|row| !self.matches(row.cell(column)).is_empty()).count();
        let counts = (usize::from(has_index)..width).rev().map(|column| (count(column), column));
        counts.max_by_key(|(count, _)| *count).unwrap_or_default()
    }

    /// Reads questions from a file of triples, in which either the head or the tail of each is `?` or empty.
    pub fn read_questions(
        &self,
        path: impl AsRef<Path>,
        options: &ReadOptions,
    ) -> Result<Vec<InputRow<Question>>> {
        self.read_rows(
            path.as_ref(),
            options,
            |Statement { names: [head, relation, tail], details, .. }| {
                let relation = self
                    .relation_named(relation)
                    .ok_or_else(|| Mismatch::Relation((*relation).into()))?;
                match [*head, tail].map(|name| matches!(name, "" | "?")) {
                    [false, true] => Ok(Question::Tail {
                        head: self.end(head, details[0][1], relation, true)?,
                        relation,
                    }),
                    [true, false] => Ok(Question::Head {
                        relation,
                        tail: self.end(tail, details[1][1], relation, false)?,
                    }),
                    _ => Err(Mismatch::Other(
                        "a question has ? in place of either its head or its tail",
                    )),
                }
            },
        )
    }

    /// Reads every row of a file of triples, in order, whatever its other columns say.
    pub fn read_triples(
        &self,
        path: impl AsRef<Path>,
        options: &ReadOptions,
    ) -> Result<Vec<InputRow<TripleSample>>> {
        self.read_rows(path.as_ref(), options, |statement| {
            self.triple(statement.names, statement.details.map(|[_, kind]| kind))
        })
    }

    fn read_rows<T>(
        &self,
        path: &Path,
        options: &ReadOptions,
        meaning: impl Fn(&Statement<'_>) -> Result<T, Mismatch>,
    ) -> Result<Vec<InputRow<T>>> {
        options.check()?;
        let options = &ReadOptions { allows_short_rows: true, ..options.clone() };
        let (mut rows, mut mismatches) = (Vec::new(), 0);
        for part in parts_of(path)? {
            let found = each_statement(&part, options, &mut |statement| {
                let meaning = meaning(&statement).map_err(|mismatch| {
                    mismatches += 1;
                    self.explain(&mismatch, mismatches <= ROWS_WITH_SUGGESTIONS)
                });
                rows.push(InputRow {
                    line: statement.line,
                    names: statement.names.map(String::from),
                    meaning,
                });
                Ok(())
            })?;
            found.ids.check_floats(&part)?;
            options.check_relation_name(&part, found.lacks_relation)?;
        }
        if rows.is_empty() { Err(Error::file(path, "it holds no triples")) } else { Ok(rows) }
    }
}

fn is_header(row: &Row) -> bool {
    row.cell(0).is_empty() || HeaderWords::new(row).of_nodes().is_some()
}
