//! The folder that holds a trained model and its graph.

use std::fs;
use std::io::Write;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::{Embeddings, Error, Graph, Labels, Result, TripleSample};

const FORMAT_VERSION: u32 = 1;
const MODEL_NAME: &str = "complex";

const MANIFEST: &str = "model.json";
const LABELS: &str = "labels.json";
const TRIPLES: &str = "triples.safetensors";
const WEIGHTS: &str = "model.safetensors";

const _: () =
    assert!(cfg!(target_endian = "little"), "safetensors are little-endian, and are not converted");

#[derive(Debug, Serialize, Deserialize)]
struct Manifest {
    format_version: u32,
    #[serde(default)]
    model: String,
}

/// A trained model with the graph that it was trained on: all that ranking needs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SavedModel {
    /// The names, the facts and their split.
    pub graph: Graph,
    /// The rows.
    pub embeddings: Embeddings,
}

impl SavedModel {
    /// Creates `folder`, and fails if [`save`](Self::save) would not be able to write there.
    pub fn prepare(folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).map_err(Error::io(folder))?;
        if let Some(name) =
            [WEIGHTS, MANIFEST, LABELS, TRIPLES].into_iter().find(|name| folder.join(name).exists())
        {
            return Err(Error::file(
                folder,
                format_args!(
                    "it already holds {name}; choose another folder, or remove the earlier model"
                ),
            ));
        }
        temporary_file(folder).map(drop)
    }

    /// Writes a model into `folder`. It never replaces a file, and each appears whole or not at all.
    pub fn save(folder: &Path, graph: &Graph, embeddings: &Embeddings) -> Result<()> {
        Self::prepare(folder)?;
        let splits = [("train", graph.train()), ("valid", graph.valid()), ("test", graph.test())];
        let splits =
            splits.map(|(name, facts)| (name, matrix(Dtype::U32, bytemuck::cast_slice(facts), 3)));
        let rows = [("entities", embeddings.entities()), ("relations", embeddings.relations())];
        let rows = rows.map(|(name, rows)| {
            (name, matrix(Dtype::F32, bytemuck::cast_slice(rows), embeddings.dim))
        });
        let manifest = Manifest { format_version: FORMAT_VERSION, model: MODEL_NAME.into() };

        write(folder, LABELS, serde_json::to_vec(graph.labels()))?;
        write(folder, TRIPLES, safetensors::serialize(splits, None))?;
        write(folder, WEIGHTS, safetensors::serialize(rows, None))?;
        // Last, so that a folder with a manifest is complete.
        write(folder, MANIFEST, serde_json::to_vec_pretty(&manifest))
    }

    /// Reads the model in `folder`, and checks that its files belong together.
    pub fn load(folder: &Path) -> Result<Self> {
        check_manifest(folder)?;
        let labels: Labels = read_json(&folder.join(LABELS))?;
        let (entities, relations) = (labels.entities.len(), labels.relations.len());

        let path = folder.join(TRIPLES);
        let splits =
            read_matrices::<TripleSample, 3>(&path, Dtype::U32, ["train", "valid", "test"])?;
        let fits = |fact: &TripleSample| {
            (fact.head.max(fact.tail) as usize) < entities && (fact.relation as usize) < relations
        };
        if splits[0].0.is_empty()
            || splits.iter().any(|(facts, columns)| *columns != 3 || !facts.iter().all(fits))
        {
            return Err(Error::file(&path, format_args!("its triples do not fit {LABELS}")));
        }
        let [train, valid, test] = splits.map(|(facts, _)| facts);

        let path = folder.join(WEIGHTS);
        let [(entity_rows, dim), (relation_rows, relation_dim)] =
            read_matrices::<f32, 2>(&path, Dtype::F32, ["entities", "relations"])?;
        let rows = |values: &[f32]| values.len().checked_div(dim);
        if dim % 2 == 1
            || (rows(&entity_rows), rows(&relation_rows), relation_dim)
                != (Some(entities), Some(2 * relations), dim)
        {
            let expected = format_args!(
                "expected {entities} entity rows and {} relation rows of one even width, to fit {LABELS}",
                2 * relations
            );
            return Err(Error::file(&path, expected));
        }
        if !entity_rows.iter().chain(&relation_rows).all(|value| value.is_finite()) {
            return Err(Error::file(&path, "it holds values that are not finite"));
        }
        Ok(Self {
            graph: Graph { labels, train: train.into(), valid, test, drawn: Vec::new() },
            embeddings: Embeddings { dim, entities: entity_rows, relations: relation_rows },
        })
    }
}

fn check_manifest(folder: &Path) -> Result<()> {
    let path = folder.join(MANIFEST);
    fs::metadata(folder).map_err(Error::io(folder))?;
    if !path.exists() {
        return Err(Error::file(
            folder,
            format_args!("found no {MANIFEST}; give the folder that training wrote"),
        ));
    }
    let Manifest { format_version, model } = read_json(&path)?;
    if format_version != FORMAT_VERSION {
        return Err(Error::file(
            &path,
            format_args!(
                "it has format version {format_version}, and this release reads {FORMAT_VERSION}"
            ),
        ));
    }
    if model != MODEL_NAME {
        return Err(Error::file(&path, format_args!("this release has no model called {model:?}")));
    }
    Ok(())
}

/// `bytes` as rows of `columns` values of four bytes.
fn matrix(dtype: Dtype, bytes: &[u8], columns: usize) -> TensorView<'_> {
    TensorView::new(dtype, vec![bytes.len() / 4 / columns, columns], bytes).expect("whole rows")
}

fn temporary_file(folder: &Path) -> Result<NamedTempFile> {
    // The usual permissions of a new file, rather than those of a secret.
    let create = |path: &Path| fs::File::create_new(path);
    tempfile::Builder::new().make_in(folder, create).map_err(Error::io(folder))
}

fn write(folder: &Path, name: &str, bytes: Result<Vec<u8>, impl std::fmt::Display>) -> Result<()> {
    let path = folder.join(name);
    let bytes = bytes.map_err(|error| Error::file(&path, error))?;
    let mut file = temporary_file(folder)?;
    let written = file.write_all(&bytes).and_then(|()| file.as_file().sync_all());
    written.and_then(|()| Ok(file.persist_noclobber(&path)?)).map(drop).map_err(Error::io(&path))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).map_err(Error::io(path))?;
    serde_json::from_slice(&bytes)
        .map_err(|error| Error::file(path, format_args!("it is damaged: {error}")))
}

/// The values and the number of columns of each named matrix.
fn read_matrices<T: bytemuck::Pod, const N: usize>(
    path: &Path,
    dtype: Dtype,
    names: [&str; N],
) -> Result<[(Vec<T>, usize); N]> {
    let bytes = fs::read(path).map_err(Error::io(path))?;
    let file = SafeTensors::deserialize(&bytes)
        .map_err(|error| Error::file(path, format_args!("it is damaged: {error}")))?;
    let mut matrices = std::array::from_fn(|_| (Vec::new(), 0));
    for (matrix, name) in matrices.iter_mut().zip(names) {
        let tensor = file
            .tensor(name)
            .ok()
            .filter(|tensor| tensor.dtype() == dtype && tensor.shape().len() == 2);
        let tensor = tensor.ok_or_else(|| {
            Error::file(path, format_args!("it has no {dtype} matrix called {name:?}"))
        })?;
        *matrix = (bytemuck::pod_collect_to_vec(tensor.data()), tensor.shape()[1]);
    }
    Ok(matrices)
}
