//! Reads OpenKE folders. A split file has a count, and then lines of ids in the order head, tail, relation.

use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::{Statement, StatementSink};
use crate::base::{Error, Result};
use crate::graph::FileReport;
use crate::import::formats::{Row, open_table, plain_name, sibling};

pub(super) fn is_split(path: &Path) -> bool {
    plain_name(path).0.ends_with("2id")
        && sibling(path, "entity2id").is_some_and(|names| names != path)
}

pub(super) fn read(report: &mut FileReport, take: &mut StatementSink<'_>) -> Result<()> {
    let path = &report.path;
    let [entities, relations] = ["entity2id", "relation2id"].map(|name| {
        names(
            &sibling(path, name)
                .ok_or_else(|| Error::file(path, format_args!("found no {name}.txt beside it")))?,
        )
    });
    let (entities, relations) = (entities?, relations?);
    report.format.push("OpenKE ids, with the names of entity2id and relation2id".into());
    each_entry(path, |words| {
        let [head, tail, relation] = words else {
            return Err(format!("expected 3 ids, found {}", words.len()));
        };
        let [head, relation, tail] = [
            (head, &entities, "entity"),
            (relation, &relations, "relation"),
            (tail, &entities, "entity"),
        ]
        .map(|(id, names, kind)| {
            names.get(*id).map(String::as_str).ok_or_else(|| format!("{kind}2id has no id {id}"))
        });
        take(Statement { names: [head?, relation?, tail?], details: Default::default() })
    })
}

/// Reads a map from ids to names. A repeated name gets its id appended, so that the two entries stay distinct.
fn names(path: &Path) -> Result<HashMap<String, String>> {
    let (mut names, mut taken) = (HashMap::default(), HashSet::default());
    each_entry(path, |words| {
        let [name @ .., id] = words else { return Ok(()) };
        let name = name.join(" ");
        let name = if taken.insert(name.clone()) { name } else { format!("{name} #{id}") };
        names
            .insert((*id).into(), name)
            .map_or(Ok(()), |_| Err(format!("the id {id} is there twice")))
    })?;
    Ok(names)
}

/// Calls `take` with the words of each line after the count, and checks the count.
fn each_entry(path: &Path, mut take: impl FnMut(&[&str]) -> Result<(), String>) -> Result<()> {
    let rows = open_table(path, Some(b'\t'), 1)?;
    let claimed = rows
        .first
        .first()
        .filter(|row| row.filled() == 1)
        .and_then(|row| row.cell(0).parse::<usize>().ok());
    let mut count = 0;
    for row in rows.after(claimed.map_or(0, |_| 1)) {
        let Row { line, cells, .. } = row?;
        let words: Vec<_> = cells.iter().flat_map(|cell| cell.split_ascii_whitespace()).collect();
        take(&words).map_err(|problem| Error::line(path, line, problem))?;
        count += 1;
    }
    match claimed {
        Some(claimed) if claimed != count => Err(Error::file(
            path,
            format_args!(
                "its first line counts {claimed} entries, but it has {count}; is it cut short?"
            ),
        )),
        _ => Ok(()),
    }
}
