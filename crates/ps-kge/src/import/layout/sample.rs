//! Describes the columns of a table by its first rows.

use std::path::Path;

use foldhash::HashSet;

use super::header_row::usual_width;
use crate::import::formats::Row;

/// A table's header and its first triples.
pub(super) struct Sample<'a> {
    pub(super) path: &'a Path,
    pub(super) header: Option<&'a Row>,
    pub(super) data: &'a [Row],
}

impl Sample<'_> {
    pub(super) fn width(&self) -> usize {
        usual_width(self.data.iter().map(|row| row.cells.len()))
    }

    pub(super) fn filled(&self, column: usize) -> impl Iterator<Item = &str> {
        self.data.iter().map(move |row| row.cell(column)).filter(|cell| !cell.is_empty())
    }

    pub(super) fn distinct(&self, column: usize) -> HashSet<&str> {
        self.filled(column).collect()
    }

    /// Whether the column holds only numbers or dates.
    pub(super) fn is_figures(&self, column: usize) -> bool {
        self.filled(column).all(|cell| {
            cell.chars().all(|letter| letter.is_ascii_digit() || "+-.,:/ eETZ".contains(letter))
        })
    }
}
