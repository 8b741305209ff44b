//! Reads a node table, which gives entities their display names and types.

use std::path::Path;

use foldhash::HashSet;

use super::formats::{FloatIds, id_space, parts_of};
use super::layout::whole_part;
use super::{HeaderWords, ReadOptions, Row, open_table};
use crate::base::{Error, Result, share_a_type, split_types};
use crate::graph::Names;

/// Sets the display names and types of the entities in `names`, from a table or a folder of tables. Returns warnings.
pub(crate) fn read_nodes(
    path: &Path,
    options: &ReadOptions,
    names: &mut Names,
) -> Result<Vec<String>> {
    let mut nodes = Nodes {
        is_described: vec![false; names.entity_count()],
        names,
        options,
        warnings: Vec::new(),
    };
    let examples =
        parts_of(path)?.iter().map(|part| nodes.read(part)).collect::<Result<Vec<_>>>()?;
    let lacking = nodes.is_described.iter().filter(|is_described| !**is_described).count();
    if lacking == nodes.is_described.len() {
        return Err(Error::file(
            path,
            format_args!("none of its ids, such as {}, is in the graph", examples[0]),
        ));
    }
    nodes
        .warnings
        .extend((lacking > 0).then(|| format!("it lacks {lacking} of the graph's entities")));
    Ok(nodes.warnings.iter().map(|warning| format!("{}: {warning}", path.display())).collect())
}

struct Nodes<'a> {
    names: &'a mut Names,
    options: &'a ReadOptions,
    is_described: Vec<bool>,
    warnings: Vec<String>,
}

impl Nodes<'_> {
    /// Reads one table. Without a header, its columns are the id, the name and the type. Returns its first id, for a message.
    fn read(&mut self, path: &Path) -> Result<String> {
        let rows = open_table(path, self.options, None)?;
        let first = rows.first.iter().position(|row| {
            row.filled() >= 2 && (!row.is_comment() || HeaderWords::new(row).of_nodes().is_some())
        });
        let first = first.ok_or_else(|| {
            Error::file(path, "expected a table with an id and a name or a type in each row")
        })?;
        let top = rows.first[first].clone();
        let header = HeaderWords::new(&top)
            .of_nodes()
            .filter(|(id, _)| self.names.entity(top.cell(*id)).is_none());
        let (id, details) =
            header.unwrap_or_else(|| (0, [Some(1), self.type_column(&rows.first[first..])]));
        let entity = |nodes: &Self, row: &Row, column: usize| {
            let space = header.and_then(|_| id_space(top.cell(column)));
            nodes.entity(row.cell(column), space, details[1].map_or("", |kind| row.cell(kind)))
        };
        let has_ids =
            |column: &usize| rows.first.iter().any(|row| entity(self, row, *column).is_some());
        let others = 0..header.map_or(0, |_| top.width());
        let id = std::iter::once(id).chain(others).find(has_ids).unwrap_or(id);
        let details = details.map(|column| column.filter(|&column| column != id));
        if details == [None; 2] {
            return Err(Error::file(
                path,
                "its header has no column called name or type beside the ids",
            ));
        }
        let start = first + usize::from(header.is_some());
        let example = format!(
            "{:?} in column {}",
            rows.first.get(start).map_or("", |row| row.cell(id)),
            id + 1
        );
        for row in rows.after(start) {
            let row = row?;
            if let Some(entity) = entity(self, &row, id) {
                let details = details.map(|column| column.map_or("", |column| row.cell(column)));
                self.describe(entity, row.cell(id), details)
                    .map_err(|problem| Error::line(path, row.line, problem))?;
            }
        }
        Ok(example)
    }

    /// The third column of a table without a header, unless it describes each entity instead of naming a type.
    fn type_column(&mut self, rows: &[Row]) -> Option<usize> {
        let distinct: HashSet<_> = rows.iter().map(|row| row.cell(2)).collect();
        let has_sentences =
            distinct.iter().any(|cell| cell.split(' ').count() > 3 || cell.ends_with('.'));
        let is_description = 2 * distinct.len() > rows.len() && (has_sentences || rows.len() >= 20);
        self.warnings.extend(is_description.then(|| {
            "column 3 differs in most rows, so it is not read as the type; if it is, add the header id, name, type".into()
        }));
        Some(2).filter(|_| !is_description)
    }

    /// The entity of a row. In the graph, its id may have its id space or its type before it.
    fn entity(&self, id: &str, space: Option<&str>, types: &str) -> Option<u32> {
        let id = whole_part(id)
            .filter(|_| self.options.float_ids == Some(FloatIds::Integers))
            .unwrap_or(id);
        let types = split_types(types).flat_map(|kind| [kind.to_owned(), kind.to_lowercase()]);
        let mut prefixes = space.map(String::from).into_iter().chain(types);
        prefixes
            .find_map(|prefix| self.names.entity(&format!("{prefix}::{id}")))
            .or_else(|| self.names.entity(id))
    }

    fn describe(
        &mut self,
        entity: u32,
        id: &str,
        details @ [name, kind]: [&str; 2],
    ) -> Result<(), String> {
        let [own_name, own_kind] = self.names.details(entity);
        let is_of_other_type =
            !kind.is_empty() && !own_kind.is_empty() && !share_a_type(kind, own_kind);
        if is_of_other_type && self.names.qualified.is_some() {
            // Ids repeat across types, and this row is about an entity that is in no triple.
            return Ok(());
        }
        if !std::mem::replace(&mut self.is_described[entity as usize], true) {
            self.names.replace_details(entity, details);
        } else if is_of_other_type
            && !name.is_empty()
            && name != own_name
            && !self.names.shares_ids
            && !self.names.is_verbatim
        {
            return Err(format!(
                "the id {id:?} stands for both {own_name:?} ({own_kind}) and {name:?} ({kind}), and the triples do not say \
                 which they mean. Give them the columns head_type and tail_type.\n  If the two are one entity, say --id-spaces shared"
            ));
        } else {
            self.names.describe(entity, details);
        }
        Ok(())
    }
}
