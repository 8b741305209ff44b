//! Recognizes the literals in a KGTK edge file, whose columns are `node1`, `label` and `node2`.

use crate::import::formats::Row;

pub(super) fn is_header(header: &Row, columns: [usize; 3]) -> bool {
    columns.map(|column| header.cell(column)) == ["node1", "label", "node2"]
}

/// The text of the row's tail, if that is a string, a date, a place, a truth value or a quantity.
pub(super) fn literal(row: &Row, [head, tail]: [usize; 2]) -> Option<&str> {
    let is_quantity = |cell: &str| {
        let rest = cell
            .trim_start_matches(|letter: char| letter.is_ascii_digit() || "+-.eE".contains(letter));
        cell.starts_with(|letter: char| letter.is_ascii_digit() || "+-".contains(letter))
            && (rest.is_empty() || rest.starts_with(['[', 'Q']))
    };
    let cell = row.cell(tail);
    // A table of other origin may quote or number all of its nodes.
    let is_literal = cell.starts_with(['\'', '"', '^', '@'])
        || matches!(cell, "True" | "False")
        || (row.was_quoted(tail) && !row.was_quoted(head))
        || (is_quantity(cell) && !is_quantity(row.cell(head)));
    let untagged = cell.rsplit_once("'@").or(cell.rsplit_once("\"@")).map(|(text, _)| text);
    is_literal.then(|| untagged.and_then(|text| text.get(1..)).unwrap_or(cell))
}
