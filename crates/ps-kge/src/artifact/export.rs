//! Exports embeddings with their names, as TSV and NumPy files for other programs.

use std::borrow::Cow;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::base::{Embeddings, Error, Existing, Labels, Result, write_with};

/// Escapes a name for a spreadsheet cell. A name that could start a formula gets a leading apostrophe.
pub fn as_cell(name: &str) -> Cow<'_, str> {
    if name.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        format!("'{name}").into()
    } else {
        name.into()
    }
}

impl Embeddings {
    /// Writes `entities` and `relations` into `folder`, each as a `.tsv` of names and values and as a `.npy` of the
    /// same rows, and returns the four paths. Fails if any of the files exists.
    pub fn export(&self, labels: &Labels, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let folder = folder.as_ref();
        let names = ["entities.tsv", "entities.npy", "relations.tsv", "relations.npy"];
        fs::create_dir_all(folder).map_err(Error::io(folder))?;
        if let Some(name) = names.iter().find(|name| folder.join(name).exists()) {
            return Err(Error::file(
                folder,
                format_args!("it already holds {name}; choose another folder"),
            ));
        }
        let entity = |entity| {
            [
                &*labels.entities[entity as usize],
                labels.display_name(entity),
                labels.entity_type(entity).unwrap_or_default(),
            ]
        };
        let entities = (0..labels.entities.len() as u32).map(entity);
        let relations = ["forward", "reciprocal"]
            .into_iter()
            .flat_map(|way| labels.relations.iter().map(move |name| [&**name, way]));
        let (dim, relation_dim) = (self.dim, self.kind.relation_dim(self.dim));
        write_with(folder, names[0], Existing::Refuse, |out| {
            tsv(out, ["id", "name", "type"], entities, &self.entities, dim)
        })?;
        write_with(folder, names[1], Existing::Refuse, |out| npy(out, &self.entities, dim))?;
        write_with(folder, names[2], Existing::Refuse, |out| {
            tsv(out, ["relation", "direction"], relations, &self.relations, relation_dim)
        })?;
        write_with(folder, names[3], Existing::Refuse, |out| {
            npy(out, &self.relations, relation_dim)
        })?;
        Ok(names.map(|name| folder.join(name)).into())
    }
}

fn tsv<'a, const N: usize>(
    out: &mut dyn Write,
    titles: [&str; N],
    names: impl Iterator<Item = [&'a str; N]>,
    values: &[f32],
    width: usize,
) -> io::Result<()> {
    let mut out = csv::WriterBuilder::new().delimiter(b'\t').from_writer(out);
    out.write_record(
        titles.map(String::from).into_iter().chain((0..width).map(|column| format!("v{column}"))),
    )?;
    for (names, row) in names.zip(values.chunks(width)) {
        out.serialize((&names.map(as_cell)[..], row))?;
    }
    out.flush()
}

/// Version 1.0 of NumPy's format, whose header is padded to a multiple of 64 bytes.
fn npy(out: &mut dyn Write, values: &[f32], width: usize) -> io::Result<()> {
    const TEXT_BYTES: usize = 117;
    let text = format!(
        "{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {width}), }}",
        values.len() / width
    );
    out.write_all(b"\x93NUMPY\x01\x00")?;
    out.write_all(&(TEXT_BYTES as u16 + 1).to_le_bytes())?;
    writeln!(out, "{text:TEXT_BYTES$}")?;
    out.write_all(bytemuck::cast_slice(values))
}
