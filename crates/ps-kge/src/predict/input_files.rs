//! Reads files of candidate entities and of questions for a trained model.

use std::path::Path;

use super::Question;
use crate::base::{Error, Result, clean};
use crate::graph::Lookup;
use crate::import::{HeaderWords, ReadOptions, Row, each_statement, open_table};

impl Lookup<'_> {
    /// Reads a file whose lines each start with an entity's id or name. Returns the entities, and the names that the
    /// graph lacks. A name that several entities share selects them all.
    pub fn read_entities(&self, path: impl AsRef<Path>) -> Result<(Vec<u32>, Vec<String>)> {
        let path = path.as_ref();
        let (mut entities, mut unknown) = (Vec::new(), Vec::new());
        // Names may contain commas, so try the whole line before its first field.
        for row in open_table(path, Some(b'\t'), 1)?.after(0) {
            let row: Row = row?;
            let whole = row.cell(0);
            let quoted = whole.strip_prefix('"').and_then(|rest| rest.split('"').next());
            let first = clean(quoted.or(whole.split([',', ';']).next()).unwrap_or_default());
            let is_header = || {
                HeaderWords::new(&Row { cells: vec![first.into()], ..row.clone() })
                    .of_nodes()
                    .is_some()
            };
            let matches = [whole, first].map(|name| self.matches(name));
            match matches.into_iter().find(|found| !found.is_empty()) {
                Some(found) => entities.extend(found),
                None if entities.is_empty() && (row.is_comment() || is_header()) => {}
                None => unknown.push(whole.to_owned()),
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

    /// Reads questions from a file of triples, in which either the head or the tail of each is `?` or empty.
    pub fn read_questions(&self, path: impl AsRef<Path>) -> Result<Vec<Question>> {
        let path = path.as_ref();
        let mut questions = Vec::new();
        each_statement(path, &ReadOptions::default(), &mut |statement| {
            let [head, relation, tail] = statement.names;
            let relation = self.relation(relation).map_err(|error| error.to_string())?;
            let question = match [head, tail].map(|name| matches!(name, "" | "?")) {
                [false, true] => self.entity(head).map(|head| Question::Tail { head, relation }),
                [true, false] => self.entity(tail).map(|tail| Question::Head { relation, tail }),
                _ => return Err("a question has ? in place of either its head or its tail".into()),
            };
            questions.push(question.map_err(|error| error.to_string())?);
            Ok(())
        })?;
        Ok(questions)
    }
}
