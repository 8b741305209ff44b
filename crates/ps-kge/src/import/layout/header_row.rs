//! Finds a table's header, and the titles and comments above its first triple.

use std::path::Path;

use super::marks::is_blank;
use crate::base::{Error, Result, clean};
use crate::import::formats::{Columns, HeaderWords, ReadOptions, Row, Rows, TripleHeader};

/// At most this many rows of three or more cells above a header are skipped as titles.
const MAX_WIDE_TITLES: usize = 2;
pub(super) const REMARKS: [&str; 5] = ["note", "remark", "comment", "description", "reference"];
/// Two of these words are the header of a table of pairs.
const KINDS: [&str; 16] = [
    "drug",
    "compound",
    "chemical",
    "gene",
    "protein",
    "disease",
    "phenotype",
    "pathway",
    "target",
    "user",
    "item",
    "parent",
    "child",
    "author",
    "paper",
    "product",
];

/// The header's place among the first rows, and the place of the first triple.
pub(super) fn find(
    path: &Path,
    rows: &Rows,
    options: &ReadOptions,
) -> Result<(Option<usize>, usize)> {
    let header = known_header(path, rows, options)?;
    let start = first_triple(rows, header, options);
    let is_guessable = header.is_none() && !options.no_header && !options.is_verbatim;
    if is_guessable && is_unlike_the_rest(&rows.first[start..]) {
        return Ok((Some(start), first_triple(rows, Some(start), options)));
    }
    Ok((header, start))
}

fn known_header(path: &Path, rows: &Rows, options: &ReadOptions) -> Result<Option<usize>> {
    if let Some(Columns::Names(names)) = &options.columns {
        let place = rows
            .first
            .iter()
            .position(|row| named(row, names).is_some())
            .filter(|_| !options.no_header);
        return place.map(Some).ok_or_else(|| {
            let first = rows.first.iter().find(|row| row.filled() >= names.len());
            let first = first.map(|row| row.cells.join(", ")).unwrap_or_default();
            let names = names.join(", ");
            Error::file(
                path,
                format_args!("found no header with the columns {names}; its first row has {first}"),
            )
        });
    }
    if rows.has_header || options.no_header {
        return Ok(rows.has_header.then_some(0));
    }
    let top = rows.first.iter().position(|row| row.filled() > 1 && !row.is_comment()).unwrap_or(0);
    if let [first, rest @ ..] = &rows.first[top..]
        && HeaderWords::new(first).has_relation_between()
        && rest.iter().all(|row| row.cell(1) != first.cell(1) || row.cells == first.cells)
    {
        return Ok(Some(top));
    }
    let mut wide = 0;
    let mut top = rows.first.iter().take_while(|row| {
        let may_be_header = wide <= MAX_WIDE_TITLES;
        wide += usize::from(row.filled() >= 3 && !row.is_comment());
        may_be_header
    });
    let usual_width = usual_width(rows.first.iter().map(Row::width));
    let mut is_first = true;
    Ok(top.position(|row| match TripleHeader::find(row) {
        // A comment may contain column names without being the header.
        Some(TripleHeader::Whole(_)) => row.width() == usual_width || !row.is_comment(),
        found @ (Some(TripleHeader::Ends(_) | TripleHeader::Unclear) | None) => {
            std::mem::replace(&mut is_first, row.is_comment() || row.filled() < 2)
                && found.is_some()
                && !row.is_comment()
        }
    }))
}

fn first_triple(rows: &Rows, header: Option<usize>, options: &ReadOptions) -> usize {
    let below = header.map_or(0, |place| place + 1);
    let usual_width = usual_width(
        rows.first[below..].iter().filter(|row| !row.is_comment()).map(|row| row.cells.len()),
    );
    let is_title = |row: &Row| {
        header.is_none()
            && usual_width >= 2
            && (row.filled() == 1 || (row.cells.len() != usual_width && row.width() != 3))
    };
    // pandas writes 0, 1, 2 as the header of unnamed columns.
    let is_numbering = |row: &Row| {
        let is_counting = row
            .cells
            .iter()
            .filter(|cell| !cell.is_empty())
            .enumerate()
            .all(|(number, cell)| *cell == number.to_string());
        is_counting
            && row.filled() >= usual_width.clamp(2, 3)
            && rows
                .first
                .iter()
                .find(|next| next.line > row.line)
                .is_some_and(|next| next.cells.iter().any(|cell| cell.parse::<u64>().is_err()))
    };
    let is_above = |row: &&Row| {
        let is_triple = options.no_header
            && row.filled() >= 3
            && (usual_width == 0 || row.cells.len() == usual_width);
        !rows.has_header && !is_triple && (row.is_comment() || is_title(row) || is_numbering(row))
    };
    below + rows.first[below..].iter().take_while(is_above).count()
}

/// Whether the first row is a header in words of its own: none of its cells recurs, and it has a word above a column of
/// numbers, nothing above a data frame's index, or only two names of kinds, such as `protein1` and `protein2`.
fn is_unlike_the_rest(rows: &[Row]) -> bool {
    let [first, rest @ ..] = rows else { return false };
    let (words, is_number) =
        (HeaderWords::new(first), |cell: &str| cell.parse::<f64>().is_ok_and(f64::is_finite));
    let heads_numbers = |column: usize| {
        let mut cells =
            rest.iter().map(|row| row.cell(column)).filter(|cell| !is_blank(cell)).peekable();
        (column == 0 || !first.cell(column).is_empty())
            && cells.peek().is_some()
            && cells.all(is_number)
    };
    let is_kind = |column| {
        KINDS.contains(&words.stem(column)) || first.cell(column).to_lowercase().ends_with("_id")
    };
    let is_numbered = words.numbered_pair().is_some_and(|(stem, _)| {
        rest.iter().all(|row| !row.cell(0).to_lowercase().starts_with(stem))
    });
    let has_remarks =
        first.width() == 3 && is_kind(0) && REMARKS.contains(&words.word(2).trim_end_matches('s'));
    let is_pair =
        first.width() == 2 && !rest.is_empty() && (is_numbered || (is_kind(0) && is_kind(1)));
    is_unique(first, rest)
        && !first.cells.iter().any(|cell| is_number(cell))
        && (is_pair
            || has_remarks
            || (rest.len() >= 2 && (0..first.cells.len()).any(heads_numbers)))
}

/// Whether no cell of `row` is in `others`.
pub(super) fn is_unique(row: &Row, others: &[Row]) -> bool {
    others
        .iter()
        .flat_map(|other| &other.cells)
        .all(|cell| cell.is_empty() || !row.cells.contains(cell))
}

/// The columns of `header` that have these `names`.
pub(super) fn named(header: &Row, names: &[String]) -> Option<Vec<usize>> {
    let find = |name: &String| {
        header.cells.iter().position(|cell| {
            clean(cell.trim_start_matches('#')).to_lowercase() == name.to_lowercase()
        })
    };
    names.iter().map(find).collect()
}

/// The most common row width of at least 3. Of equally common widths, the smallest wins. Without such a row it is 2 if
/// a row has that, and otherwise 0.
pub(super) fn usual_width(counts: impl Iterator<Item = usize>) -> usize {
    let mut counts: Vec<_> = counts.filter(|&count| count >= 2).collect();
    counts.sort_unstable();
    let alike = counts.chunk_by(PartialEq::eq).rev();
    alike.max_by_key(|same| (same[0] >= 3, same.len())).map_or(0, |same| same[0])
}
