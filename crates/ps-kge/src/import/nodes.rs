//! Reads a node table, which gives entities their display names and types.

use std::path::Path;

use super::{HeaderWords, open_table};
use crate::base::{Error, Result};
use crate::graph::Names;

/// Sets the display names and types of the entities in `names`. Without a header, the columns are the id, the name and
/// the type. Returns the number of entities that the table lacks.
pub(crate) fn read_nodes(path: &Path, names: &mut Names) -> Result<usize> {
    let rows = open_table(path, None, 2)?;
    let first = rows.first.iter().position(|row| {
        row.filled() >= 2 && (!row.is_comment() || HeaderWords::new(row).of_nodes().is_some())
    });
    let first = first.ok_or_else(|| {
        Error::file(path, "expected a table with an id and a name or a type in each row")
    })?;
    let header = HeaderWords::new(&rows.first[first])
        .of_nodes()
        .filter(|(id, _)| names.entity(rows.first[first].cell(*id)).is_none());
    let (id, details) = header.unwrap_or((0, [Some(1), Some(2)]));
    let has_ids =
        |column: &usize| rows.first.iter().any(|row| names.entity(row.cell(*column)).is_some());
    let others = 0..header.map_or(0, |_| rows.first[first].width());
    let id = std::iter::once(id).chain(others).find(has_ids).unwrap_or(id);
    let details = details.map(|column| column.filter(|&column| column != id));
    if details == [None; 2] {
        return Err(Error::file(
            path,
            "its header has no column called name or type beside the ids",
        ));
    }
    let (mut is_described, mut example) = (vec![false; names.entity_count()], None);
    for row in rows.after(first + usize::from(header.is_some())) {
        let row = row?;
        example.get_or_insert_with(|| row.cell(id).to_owned());
        if let Some(entity) =
            names.entity(row.cell(id)).filter(|&entity| !is_described[entity as usize])
        {
            is_described[entity as usize] = true;
            names.replace_details(
                entity,
                details.map(|column| column.map_or("", |column| row.cell(column))),
            );
        }
    }
    if !is_described.contains(&true) {
        let problem = format_args!(
            "none of its ids, such as {:?} in column {}, is in the graph",
            example.unwrap_or_default(),
            id + 1
        );
        return Err(Error::file(path, problem));
    }
    Ok(is_described.iter().filter(|is_described| !**is_described).count())
}
