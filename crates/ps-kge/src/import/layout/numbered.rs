//! Reads the folders of OpenKE and LibKGE, whose triples are numbers that two further files give the names of.

use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::{Statement, StatementSink};
use crate::base::{Error, Result};
use crate::graph::FileReport;
use crate::import::formats::{ReadOptions, Row, open_table, plain_name, sibling};

/// How a library stores a graph.
pub(super) struct Scheme {
    name: &'static str,
    /// The stems of the files that name the entities and the relations.
    name_files: [&'static str; 2],
    /// The places of the head, the relation and the tail in a line.
    order: [usize; 3],
    is_id_first: bool,
}

const OPENKE: Scheme = Scheme {
    name: "OpenKE",
    name_files: ["entity2id", "relation2id"],
    order: [0, 2, 1],
    is_id_first: false,
};
const LIBKGE: Scheme = Scheme {
    name: "LibKGE",
    name_files: ["entity_ids", "relation_ids"],
    order: [0, 1, 2],
    is_id_first: true,
};

impl Scheme {
    /// The scheme of the split file at `path`, if its entities' names are beside it.
    pub(super) fn of(path: &Path) -> Option<Self> {
        let (stem, extension) = plain_name(path);
        let scheme =
            if extension == "del" { LIBKGE } else { stem.ends_with("2id").then_some(OPENKE)? };
        sibling(path, scheme.name_files[0]).filter(|names| names != path).map(|_| scheme)
    }

    pub(super) fn read(
        &self,
        options: &ReadOptions,
        report: &mut FileReport,
        take: &mut StatementSink<'_>,
    ) -> Result<()> {
        let (path, [entity_file, relation_file]) = (&report.path, self.name_files);
        let [entities, relations] = self.name_files.map(|stem| {
            let missing = || {
                Error::file(path, format_args!("found no {stem}.{} beside it", plain_name(path).1))
            };
            self.names(&sibling(path, stem).ok_or_else(missing)?, options)
        });
        let (entities, relations) = (entities?, relations?);
        report.format.push(format!(
            "{} ids, with the names of {entity_file} and {relation_file}",
            self.name
        ));
        each_entry(path, options, |line, words| {
            if words.len() != 3 {
                return Err(format!("expected 3 ids, found {}", words.len()));
            }
            let [head, relation, tail] = self.order.map(|place| words[place]);
            let [head, relation, tail] = [
                (head, &entities, entity_file),
                (relation, &relations, relation_file),
                (tail, &entities, entity_file),
            ]
            .map(|(id, names, file)| {
                names.get(id).map(String::as_str).ok_or_else(|| format!("{file} has no id {id}"))
            });
            take(Statement { line, names: [head?, relation?, tail?], details: Default::default() })
        })
    }

    /// Reads a map from ids to names. A repeated name gets its id appended, so that the two entries stay distinct.
    fn names(&self, path: &Path, options: &ReadOptions) -> Result<HashMap<String, String>> {
        let (mut names, mut taken) = (HashMap::default(), HashSet::default());
        each_entry(path, options, |_, words| {
            let Some((id, name)) =
                (if self.is_id_first { words.split_first() } else { words.split_last() })
            else {
                return Ok(());
            };
            let name = name.join(" ");
            let name = if taken.insert(name.clone()) { name } else { format!("{name} #{id}") };
            names
                .insert((*id).into(), name)
                .map_or(Ok(()), |_| Err(format!("the id {id} is there twice")))
        })?;
        Ok(names)
    }
}

/// Calls `take` with the number and the words of each line. If the first line is a count, as in OpenKE, checks it.
fn each_entry(
    path: &Path,
    options: &ReadOptions,
    mut take: impl FnMut(u64, &[&str]) -> Result<(), String>,
) -> Result<()> {
    let rows = open_table(path, options, Some(b'\t'))?;
    let claimed = rows
        .first
        .first()
        .filter(|row| row.filled() == 1)
        .and_then(|row| row.cell(0).parse::<usize>().ok());
    let mut count = 0;
    for row in rows.after(claimed.map_or(0, |_| 1)) {
        let Row { line, cells, .. } = row?;
        let words: Vec<_> = cells.iter().flat_map(|cell| cell.split_ascii_whitespace()).collect();
        take(line, &words).map_err(|problem| Error::line(path, line, problem))?;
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
