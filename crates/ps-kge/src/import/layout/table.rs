//! Reads the triples of a table.

use super::advice::columns_flag;
use super::columns::{Layout, is_no_relation};
use super::marks::is_blank;
use super::{Findings, Guesses, IdColumns, Statement, StatementSink, Survey, kgtk};
use crate::base::{Error, ROLES, Result};
use crate::import::formats::{HeaderWords, ReadOptions, Row, Rows};

/// The relation of a table that has no column for it.
const DEFAULT_RELATION: &str = "linked_to";
/// Where rows may grow wider than the first ones, this many further columns are watched for marks.
const LATE_COLUMNS: usize = 8;

pub(super) fn read(
    rows: Rows,
    options: &ReadOptions,
    found: &mut Findings,
    take: &mut StatementSink<'_>,
) -> Result<()> {
    let path = &found.report.path.clone();
    let layout = Layout::find(path, &rows, options)?;
    let Layout { ref header, start, ends, relation, details, width, .. } = layout;
    let only_relation = options
        .relation_name
        .as_deref()
        .or(options.usual_relation.as_deref())
        .unwrap_or(DEFAULT_RELATION);
    found.report.format.extend(describe(&layout, &rows, only_relation));
    found.guesses = guesses(&layout, &rows, options);
    (found.lacks_relation, found.has_header) = (relation.is_none(), header.is_some());
    let all_columns =
        header.iter().chain(&rows.first[start..]).map(|row| row.cells.len()).max().unwrap_or(0);
    let beside = 0..all_columns + if width == usize::MAX { LATE_COLUMNS } else { 0 };
    let beside: Vec<_> =
        beside.filter(|&column| !layout.uses(column) && !layout.has_many_tails).collect();
    found.survey = Survey::new(&beside, header.as_ref(), options);
    found.ids = IdColumns::new(
        header.as_ref(),
        ends,
        details.iter().all(|[_, kind]| kind.is_some()),
        options,
    );

    let words = header.as_ref().map(HeaderWords::new);
    // A file that is answered row by row must keep all of its rows.
    let node_columns =
        words.as_ref().and_then(HeaderWords::of_nodes).filter(|_| !options.allows_short_rows);
    let is_kgtk = header.as_ref().zip(relation).is_some_and(|(header, relation)| {
        !options.is_verbatim && kgtk::is_header(header, [ends[0], relation, ends[1]])
    });
    let needed = ends.into_iter().chain(relation).max().unwrap_or(0) + 1;
    let may_repeat_header = !rows.has_header;
    for row in rows.after(start) {
        let row = row?;
        let refuse = |problem| Error::line(path, row.line, problem);
        // Concatenated files repeat their header.
        if may_repeat_header && header.as_ref().is_some_and(|header| header.cells == row.cells) {
            continue;
        }
        if layout.has_many_tails && row.width() == 1 {
            found.report.incomplete += 1;
            continue;
        }
        if (row.cells.len() < needed && !options.allows_short_rows) || row.width() > width {
            return Err(refuse(width_problem(
                &row,
                if width == usize::MAX { needed } else { width.max(needed) },
            )));
        }
        if let Some(problem) = words.as_ref().and_then(|words| late_relation(&layout, words, &row))
        {
            return Err(refuse(problem));
        }
        let cell = |column: Option<usize>| column.map_or("", |column| row.cell(column));
        // Neo4j's export has its nodes in the same table, as rows without a triple.
        if let Some((id, [name, kind])) = node_columns
            && ends.iter().all(|&end| row.cell(end).is_empty())
            && !row.cell(id).is_empty()
        {
            found.descriptions.name(row.cell(id), cell(name), None);
            found.descriptions.kind(row.cell(id), cell(kind));
            found.report.incomplete += 1;
            continue;
        }
        let relation = relation.map_or(only_relation, |column| row.cell(column));
        if is_kgtk && let Some(text) = kgtk::literal(&row, ends) {
            if relation == "label" {
                let language = row.cell(ends[1]).rsplit_once("'@").map(|(_, tag)| tag);
                found.descriptions.name(row.cell(ends[0]), text, language);
            }
            found.report.literals += 1;
            continue;
        }
        let head = found.ids.id(0, row.cell(ends[0]));
        let last_tail = if layout.has_many_tails { row.width().max(needed) - 1 } else { ends[1] };
        for column in ends[1]..=last_tail {
            let tail = found.ids.id(1, row.cell(column));
            found.survey.watch(&row);
            let details = details.map(|end| end.map(cell));
            take(Statement { line: row.line, names: [&head, relation, &tail], details })
                .map_err(refuse)?;
        }
    }
    Ok(())
}

fn describe(layout: &Layout, rows: &Rows, only_relation: &str) -> Vec<String> {
    let Layout { header, start, ends: [head, tail], relation, details, .. } = layout;
    let name = |column: usize| {
        header
            .as_ref()
            .map_or(format!("column {}", column + 1), |header| format!("{:?}", header.cell(column)))
    };
    let mut format = Vec::new();
    if *start > usize::from(header.is_some()) {
        format.push(format!("a title or comments to line {}", rows.first[start - 1].line));
    }
    format.push(header.as_ref().map_or("no header", |_| "a header").into());
    format.extend(ROLES.iter().zip([Some(*head), *relation, Some(*tail)]).map(|(role, column)| {
        column.map_or_else(
            || format!("the one relation {only_relation:?}"),
            |column| format!("{role} from {}", name(column)),
        )
    }));
    format.extend(layout.has_many_tails.then(|| "further tails after it".into()));
    for (role, what) in ["names", "types"].iter().enumerate() {
        let found: Vec<_> = details.iter().filter_map(|end| end[role]).map(name).collect();
        format.extend((!found.is_empty()).then(|| format!("{what} from {}", found.join(" and "))));
    }
    format
}

fn guesses(layout: &Layout, rows: &Rows, options: &ReadOptions) -> Guesses {
    let (header, (before, data)) = (&layout.header, rows.first.split_at(layout.start));
    let is_like_a_triple = |row: &&Row| {
        data.first().is_some_and(|first| first.filled() == row.filled())
            && header.as_ref().is_none_or(|header| row.line < header.line && !row.is_comment())
    };
    let columns: Vec<_> = [Some(layout.ends[0]), layout.relation, Some(layout.ends[1])]
        .into_iter()
        .flatten()
        .collect();
    let is_guessed = options.columns.is_none() && layout.relation.is_some();
    Guesses {
        header_flag: data
            .first()
            .filter(|_| header.is_none() && !options.no_header)
            .map(|first| columns_flag(Some(first), &columns)),
        has_one_relation: layout.relation.is_none(),
        has_guessed_order: is_guessed && header.is_none(),
        has_guessed_columns: is_guessed
            && header.is_some()
            && data.first().is_some_and(|row| row.width() > 3),
        skipped_line: before.iter().find(is_like_a_triple).map(|row| row.line),
    }
}

/// The problem with a row that has a relation in a column that was passed over.
fn late_relation(layout: &Layout, words: &HeaderWords, row: &Row) -> Option<String> {
    let &column = layout.passed_over.iter().find(|&&column| {
        !is_blank(row.cell(column)) && !is_no_relation(words.word(column), row.cell(column))
    })?;
    let [head, tail] = layout.ends;
    let as_read: Vec<_> = [Some(head), layout.relation, Some(tail)].into_iter().flatten().collect();
    Some(format!(
        "{:?} is unlike the first values of column {}.\n  If that column is the relation, say {}\n  If not, say {}",
        row.cell(column),
        column + 1,
        columns_flag(layout.header.as_ref(), &[head, column, tail]),
        columns_flag(layout.header.as_ref(), &as_read)
    ))
}

fn width_problem(row: &Row, expected: usize) -> String {
    let advice = if row.is_comment() {
        "# starts a comment only above the first triple"
    } else if row.width() > expected {
        "if names contain the separator, quote them or separate fields with tabs; between tabs, no field may hold a tab. \
         A row may list several tails only in a file whose name ends in .sif"
    } else {
        "every row must have the same separator"
    };
    format!("expected {expected} fields, found {}; {advice}", row.width())
}
