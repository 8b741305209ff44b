//! Watches the columns beside a table's triples, which may mark a row as false or give its split.
//!
//! They are judged after the last row of the last file, because a column's first telling value may stand anywhere.

use std::path::Path;

use super::column::{Column, Mark, Role};
use crate::base::{Error, Result};
use crate::import::formats::{HeaderWords, ReadOptions, Row};

/// The columns beside the triples of one file.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    columns: Vec<(usize, Column)>,
    rows: usize,
    /// The columns that the options name, and that the table has.
    pub(crate) named_columns: Vec<String>,
}

impl Survey {
    pub(crate) fn new(indices: &[usize], header: Option<&Row>, options: &ReadOptions) -> Self {
        let (words, mut survey) = (header.map(HeaderWords::new), Self::default());
        let role = |index: usize, beside_masks| match words.as_ref().map(|words| words.word(index))
        {
            None => Role::Unnamed,
            // A data frame's index has no name.
            Some("") if index == 0 => Role::Harmless,
            Some(word) => Role::of(word, beside_masks),
        };
        let has_masks = indices.iter().any(|&index| matches!(role(index, false), Role::Mask(_)));
        for &index in indices {
            let (title, number) =
                (header.map_or("", |header| header.cell(index)), (index + 1).to_string());
            let is_named =
                |name: &&String| **name == number || name.to_lowercase() == title.to_lowercase();
            let rules: Vec<_> =
                options.false_if.iter().filter(|rule| is_named(&&rule.column)).collect();
            let ignoring: Vec<_> = options.ignored_columns.iter().filter(is_named).collect();
            survey.named_columns.extend(
                rules.iter().map(|rule| &rule.column).chain(ignoring.iter().copied()).cloned(),
            );
            if ignoring.is_empty() || !rules.is_empty() {
                let is_usable =
                    !title.is_empty() && !title.contains('=') && !title.starts_with('-');
                let (key, false_values) = (
                    if is_usable { title.into() } else { number },
                    rules.iter().map(|rule| rule.value.clone()),
                );
                survey.columns.push((
                    index,
                    Column::new(role(index, has_masks), key, false_values.collect()),
                ));
            }
        }
        survey
    }

    pub(crate) fn watch(&mut self, row: &Row) {
        self.rows += 1;
        for (index, column) in &mut self.columns {
            column.watch(row.cell(*index), row.line);
        }
    }

    /// The name or number of each column with each of its values. A column that is only blank has none.
    pub(crate) fn values(&self) -> impl Iterator<Item = [String; 2]> {
        let filled = self.columns.iter().filter(|(_, column)| !column.values().eq([""]));
        filled
            .flat_map(|(_, column)| column.values().map(|value| [column.key.clone(), value.into()]))
    }

    /// Adds the [`values`](Self::values) of the data set's other files.
    pub(crate) fn consider(&mut self, values: &[[String; 2]]) {
        for (_, column) in self
            .columns
            .iter_mut()
            .filter(|(_, column)| column.role != Role::Unnamed || !column.values().eq([""]))
        {
            let key = column.key.clone();
            values
                .iter()
                .filter(|[other, _]| *other == key)
                .for_each(|[_, value]| column.consider(value));
        }
    }

    /// The number of a column without a name that holds 0 and 1, and that is therefore only probably a label.
    pub(crate) fn unnamed_label(&self) -> Option<&str> {
        let is_binary = |column: &&Column| {
            column.values().count() == 2
                && column.values().all(|value| value == "0" || value == "1")
        };
        let mut columns = self
            .columns
            .iter()
            .map(|(_, column)| column)
            .filter(|column| column.role == Role::Unnamed);
        columns.find(is_binary).map(|column| &*column.key)
    }

    /// The mark of each row. Each column that marks any is described in `format`. Fails for the columns that may negate
    /// a row and are not understood.
    pub(crate) fn marks(&self, path: &Path, format: &mut Vec<String>) -> Result<Vec<Mark>> {
        let (mut marks, mut problems) = (vec![Mark::default(); self.rows], Vec::new());
        for (_, column) in &self.columns {
            let mut told = None;
            let own = column.marks().map_err(|problem| problems.push(problem));
            for (mark, Mark { is_false, split }) in marks.iter_mut().zip(own.into_iter().flatten())
            {
                told = told.or(is_false.then_some("false triples")).or(split.map(|_| "splits"));
                mark.is_false |= is_false;
                // A row outside `train_mask` is a test row, unless `val_mask` has it.
                mark.split = mark.split.into_iter().chain(split).min();
            }
            format.extend(
                told.map(|what| format!("{what} from {}", column.title()))
                    .or_else(|| column.as_unused()),
            );
        }
        if problems.is_empty() {
            Ok(marks)
        } else {
            Err(Error::file(path, problems.join("\nAlso, ")))
        }
    }
}
