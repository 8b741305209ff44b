//! Detects a table's header and triple columns, and reads its triples.

use std::path::Path;

use super::{Guesses, Statement, StatementSink};
use crate::base::{Error, ROLES, Result, clean};
use crate::graph::FileReport;
use crate::import::formats::{Columns, HeaderWords, ReadOptions, Row, Rows, TripleHeader};

/// At most this many rows of three or more cells above a header are skipped as titles.
const MAX_WIDE_TITLES: usize = 2;

struct Layout {
    header: Option<Row>,
    /// The number of rows before the first triple.
    start: usize,
    columns: [usize; 3],
    /// The columns of the display name and the type, for the head and for the tail.
    details: [[Option<usize>; 2]; 2],
    /// The most cells in a row. A wider row probably has a separator inside a name.
    width: usize,
}

pub(super) fn read(
    rows: Rows,
    options: &ReadOptions,
    report: &mut FileReport,
    take: &mut StatementSink<'_>,
) -> Result<Guesses> {
    let path = &report.path.clone();
    let Layout { header, start, columns, details, width } = Layout::find(path, &rows, options)?;
    let above = start - usize::from(header.is_some());
    report.format.extend(
        (above > 0).then(|| format!("a title or comments to line {}", rows.first[start - 1].line)),
    );
    report.format.push(header.as_ref().map_or("no header", |_| "a header").into());
    let name = |column: usize| {
        header
            .as_ref()
            .map_or(format!("column {}", column + 1), |header| format!("{:?}", header.cell(column)))
    };
    report.format.extend(
        ROLES.iter().zip(columns).map(|(role, column)| format!("{role} from {}", name(column))),
    );
    for (role, what) in ["names", "types"].iter().enumerate() {
        let found: Vec<_> = details.iter().filter_map(|end| end[role]).map(name).collect();
        report
            .format
            .extend((!found.is_empty()).then(|| format!("{what} from {}", found.join(" and "))));
    }
    let (before, data) = rows.first.split_at(start);
    let ignored =
        || (0..data.first().map_or(0, Row::width)).filter(|column| !columns.contains(column));
    let is_like_a_triple = |row: &&Row| {
        data.first().is_some_and(|first| first.filled() == row.filled())
            && header.as_ref().is_none_or(|header| row.line < header.line && !row.is_comment())
    };
    let guesses = Guesses {
        lacks_header: header.is_none() && !options.no_header,
        has_guessed_order: header.is_none() && options.columns.is_none(),
        has_guessed_columns: header.is_some() && options.columns.is_none() && ignored().count() > 0,
        skipped_line: before.iter().find(is_like_a_triple).map(|row| row.line),
        label_column: ignored().find(|&column| holds_booleans(data, column)).map(name),
    };

    let (needed, mut is_windows_1252, mut is_empty) =
        (columns.into_iter().max().unwrap_or(0) + 1, false, true);
    for row in rows.after(start) {
        let row = row?;
        // Concatenated files repeat their header.
        if header.as_ref().is_some_and(|header| header.cells == row.cells) {
            continue;
        }
        if row.cells.len() < needed || row.width() > width {
            return Err(Error::line(path, row.line, width_problem(&row, width.max(needed))));
        }
        let detail = |column: Option<usize>| column.map_or("", |column| row.cell(column));
        take(Statement {
            names: columns.map(|column| row.cell(column)),
            details: details.map(|end| end.map(detail)),
        })
        .map_err(|problem| Error::line(path, row.line, problem))?;
        (is_windows_1252, is_empty) = (is_windows_1252 || row.is_windows_1252, false);
    }
    report.format.extend(is_windows_1252.then(|| "Windows-1252".into()));
    if is_empty { Err(Error::file(path, "it holds no triples")) } else { Ok(guesses) }
}

fn holds_booleans(rows: &[Row], column: usize) -> bool {
    let count = |words: &[&str]| {
        rows.iter().filter(|row| words.contains(&&*row.cell(column).to_lowercase())).count()
    };
    let (yes, no) = (count(&["1", "true", "yes"]), count(&["0", "-1", "false", "no"]));
    yes > 0 && no > 0 && yes + no == rows.len()
}

fn width_problem(row: &Row, expected: usize) -> String {
    let advice = if row.is_comment() {
        "# starts a comment only above the first triple"
    } else if row.width() > expected {
        "if names contain the separator, quote them or separate fields with tabs; between tabs, no field may hold a tab"
    } else {
        "if the separator was mistaken, name it with --separator"
    };
    format!("expected {expected} fields, found {}; {advice}", row.width())
}

impl Layout {
    fn find(path: &Path, rows: &Rows, options: &ReadOptions) -> Result<Self> {
        let header = find_header(path, rows, options)?;
        let below = header.map_or(0, |place| place + 1);
        let usual_width = usual_width(
            rows.first[below..].iter().filter(|row| !row.is_comment()).map(|row| row.cells.len()),
        );
        let is_title = |row: &Row| {
            header.is_none()
                && usual_width >= 3
                && (row.filled() == 1 || (row.cells.len() != usual_width && row.width() != 3))
        };
        // pandas writes 0, 1, 2 as the header of unnamed columns.
        let is_numbering = |row: &Row| {
            row.cells.ends_with(&["0", "1", "2"].map(String::from))
                && rows
                    .first
                    .get(1)
                    .is_some_and(|next| next.cells.iter().any(|cell| cell.parse::<u64>().is_err()))
        };
        let is_above = |row: &&Row| {
            let is_triple = options.no_header
                && row.filled() >= 3
                && (usual_width == 0 || row.cells.len() == usual_width);
            !rows.has_header
                && !is_triple
                && (row.is_comment() || is_title(row) || is_numbering(row))
        };
        let start = below + rows.first[below..].iter().take_while(is_above).count();
        let (header, data) = (header.map(|place| &rows.first[place]), &rows.first[start..]);
        let columns = match (&options.columns, header, header.and_then(TripleHeader::find)) {
            (Some(Columns::Numbers(numbers)), ..) => *numbers,
            (Some(Columns::Names(names)), Some(header), _) => {
                named(header, names).expect("the header was found by them")
            }
            (_, _, Some(TripleHeader::Whole(columns))) => columns,
            (_, Some(header), None) if HeaderWords::new(header).has_relation_between() => [0, 1, 2],
            (_, Some(header), Some(TripleHeader::Unclear) | None) => {
                let problem = format_args!(
                    "its header does not say which of {} are the head, the relation and the tail; name them with --columns HEAD,RELATION,TAIL",
                    header.cells.join(", ")
                );
                return Err(Error::file(path, problem));
            }
            (_, None, _) => plain_columns(path, data)?,
        };
        let words = header.map(HeaderWords::new);
        let details = [columns[0], columns[2]].map(|column| {
            words
                .as_ref()
                .map_or([None; 2], |words| words.details(column))
                .map(|detail| detail.filter(|detail| !columns.contains(detail)))
        });
        let width = match header {
            Some(header) => header.cells.len(),
            None if options.columns.is_some() => usize::MAX,
            None => self::usual_width(data.iter().map(|row| row.cells.len())).max(3),
        };
        Ok(Self { header: header.cloned(), start, columns, details, width })
    }
}

fn find_header(path: &Path, rows: &Rows, options: &ReadOptions) -> Result<Option<usize>> {
    if let Some(Columns::Names(names)) = &options.columns {
        let place = rows
            .first
            .iter()
            .position(|row| named(row, names).is_some())
            .filter(|_| !options.no_header);
        return place.map(Some).ok_or_else(|| {
            let first = rows
                .first
                .iter()
                .find(|row| row.filled() >= 3)
                .map(|row| row.cells.join(", "))
                .unwrap_or_default();
            Error::file(
                path,
                format_args!(
                    "found no header with the columns {}; its first row has {first}",
                    names.join(", ")
                ),
            )
        });
    }
    if rows.has_header || options.no_header {
        return Ok(rows.has_header.then_some(0));
    }
    if let [first, rest @ ..] = &rows.first[..]
        && HeaderWords::new(first).has_relation_between()
        && rest.iter().all(|row| row.cell(1) != first.cell(1))
    {
        return Ok(Some(0));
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
        found @ (Some(TripleHeader::Unclear) | None) => {
            std::mem::replace(&mut is_first, row.is_comment() || row.filled() < 2)
                && found.is_some()
                && !row.is_comment()
        }
    }))
}

fn named(header: &Row, names: &[String; 3]) -> Option<[usize; 3]> {
    let find = |name: &String| {
        header.cells.iter().position(|cell| {
            clean(cell.trim_start_matches('#')).to_lowercase() == name.to_lowercase()
        })
    };
    let [head, relation, tail] = names.each_ref().map(find);
    Some([head?, relation?, tail?])
}

/// The triple columns of a table without a header: the first three that are not empty. Any further columns must hold
/// only numbers or dates.
fn plain_columns(path: &Path, data: &[Row]) -> Result<[usize; 3]> {
    let width = usual_width(data.iter().map(|row| row.cells.len()));
    let cells = |column: usize| data.iter().map(move |row| row.cell(column));
    let used: Vec<_> =
        (0..width).filter(|&column| cells(column).any(|cell| !cell.is_empty())).collect();
    let [head, relation, tail, extra @ ..] = &used[..] else { return Ok([0, 1, 2]) };
    let is_figures = |&column: &usize| {
        cells(column).all(|cell| {
            cell.chars().all(|letter| letter.is_ascii_digit() || "+-.,:/ eETZ".contains(letter))
        })
    };
    if extra.is_empty() || (extra.iter().all(is_figures) && !is_figures(head)) {
        return Ok([*head, *relation, *tail]);
    }
    let problem = format!(
        "it has {} columns and no header that says which are the head, the relation and the tail; name them with --columns, such as 1,2,3 or the header's own words. If names contain spaces, separate fields with tabs",
        used.len()
    );
    Err(Error::line(path, data[0].line, problem))
}

/// The most common row width of at least 3, or 0 if there is none. Of equally common widths, the smallest wins.
fn usual_width(counts: impl Iterator<Item = usize>) -> usize {
    let mut counts: Vec<_> = counts.filter(|&count| count >= 3).collect();
    counts.sort_unstable();
    counts.chunk_by(PartialEq::eq).rev().max_by_key(|same| same.len()).map_or(0, |same| same[0])
}
