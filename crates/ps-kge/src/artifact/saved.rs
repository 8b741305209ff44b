//! Saves and loads the folder that holds a trained model and its graph.

use std::fs;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::{
    Embeddings, Error, Existing, Labels, ModelKind, Result, TripleSample, persist, temporary_file,
    write,
};
use crate::eval::Evaluation;
use crate::graph::{Graph, Split};

const FORMAT_VERSION: u32 = 1;

const MANIFEST: &str = "model.json";
const LABELS: &str = "labels.json";
const TRIPLES: &str = "triples.safetensors";
const WEIGHTS: &str = "model.safetensors";

/// The key of the weights' checksum in the safetensors metadata. Weights that another program wrote have no checksum,
/// and are loaded unverified.
const CHECKSUM: &str = "crc32";

#[derive(Debug, Serialize, Deserialize)]
struct Manifest {
    format_version: u32,
    #[serde(default)]
    model: String,
    /// The checksums of the labels file and the triples file.
    #[serde(default)]
    crc32: [u32; 2],
    /// The ids of the target relations. Empty means all relations.
    #[serde(default)]
    targets: Vec<u32>,
    #[serde(default)]
    held_out: Option<Evaluation>,
}

/// A trained model with the graph that it was trained on, which is all that evaluation and prediction need.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SavedModel {
    /// The names, the triples and their splits.
    pub graph: Graph,
    /// The trained weights.
    pub embeddings: Embeddings,
    /// Whether the weights were verified by a checksum. Weights that another program wrote have none.
    pub is_verified: bool,
    /// For a model that was refitted on all triples, the test score of the model from before the refit.
    pub held_out: Option<Evaluation>,
}

impl SavedModel {
    /// Creates `folder`, and fails if [`save`](Self::save) would not be able to write there.
    pub fn prepare(folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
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

    /// Pairs a graph with its embeddings, ready to save.
    pub fn new(graph: Graph, embeddings: Embeddings) -> Self {
        Self { graph, embeddings, is_verified: true, held_out: None }
    }

    /// Writes the model into `folder`. No existing file is replaced, and each file is written atomically.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        Self::prepare(folder)?;
        self.write(folder, Existing::Refuse)
    }

    /// Like [`save`](Self::save), but replaces an earlier model of the same graph.
    pub fn replace(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.write(folder.as_ref(), Existing::Replace)
    }

    fn write(&self, folder: &Path, existing: Existing) -> Result<()> {
        let Self { graph, embeddings: embeddings @ Embeddings { kind, dim, .. }, held_out, .. } =
            self;
        let splits = Split::ALL.map(|split| {
            (split.name(), matrix(Dtype::U32, bytemuck::cast_slice(graph.split(split)), 3))
        });
        let rows = [
            ("entities", embeddings.entities(), *dim),
            ("relations", embeddings.relations(), kind.relation_dim(*dim)),
        ];
        let rows = rows.map(|(name, rows, width)| {
            (name, matrix(Dtype::F32, bytemuck::cast_slice(rows), width))
        });
        let metadata = [(CHECKSUM.into(), checksum(embeddings))].into();
        let triples = safetensors::serialize(splits, None).expect("three matrices");
        let labels = serde_json::to_vec(graph.labels()).expect("plain data");
        let crc32 = [&labels, &triples].map(|bytes| crc32fast::hash(bytes));
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            model: kind.name().into(),
            crc32,
            targets: graph.targets.clone(),
            held_out: held_out.clone(),
        };
        let manifest = serde_json::to_vec_pretty(&manifest).expect("plain data");

        write(folder, LABELS, &labels, existing)?;
        write(folder, TRIPLES, &triples, existing)?;
        let weights = temporary_file(folder)?;
        safetensors::serialize_to_file(rows, Some(metadata), weights.path())
            .map_err(|error| Error::file(&folder.join(WEIGHTS), error))?;
        // safetensors recreates the file with owner-only permissions, so restore the default ones.
        weights
            .as_file()
            .metadata()
            .and_then(|usual| fs::set_permissions(weights.path(), usual.permissions()))
            .map_err(Error::io(folder))?;
        persist(weights, folder, WEIGHTS, existing)?;
        // The manifest is written last, so a folder with a manifest is complete.
        write(folder, MANIFEST, &manifest, existing)
    }

    /// Whether `folder` holds a complete model, as marked by its `model.json`.
    pub fn exists(folder: impl AsRef<Path>) -> bool {
        folder.as_ref().join(MANIFEST).exists()
    }

    /// Reads the model in `folder`, and checks that its files belong together.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let Manifest { model, crc32: [labels_crc32, triples_crc32], targets, held_out, .. } =
            read_manifest(folder)?;
        let kind: ModelKind =
            model.parse().map_err(|error| Error::file(&folder.join(MANIFEST), error))?;
        let path = folder.join(LABELS);
        let labels: Labels = parse_json(&path, &read_checked(&path, labels_crc32)?)?;
        let (entities, relations) = (labels.entities.len(), labels.relations.len());

        if !labels.is_consistent() || targets.iter().any(|&target| target as usize >= relations) {
            return Err(Error::file(
                &path,
                format_args!("its lists do not fit each other, or {MANIFEST}"),
            ));
        }

        let path = folder.join(TRIPLES);
        let bytes = read_checked(&path, triples_crc32)?;
        let splits: [(Vec<TripleSample>, _); 3] =
            read_matrices(&path, &bytes, Dtype::U32, Split::ALL.map(Split::name))?;
        drop(bytes);
        let fits = |triple| labels.covers(triple);
        if splits[0].0.is_empty()
            || splits.iter().any(|(triples, columns)| *columns != 3 || !triples.iter().all(fits))
        {
            return Err(Error::file(&path, format_args!("its triples do not fit {LABELS}")));
        }
        let [train, valid, test] = splits.map(|(triples, _)| triples);

        let path = folder.join(WEIGHTS);
        let bytes = fs::read(&path).map_err(Error::io(&path))?;
        let [(entity_rows, dim), (relation_rows, relation_dim)] =
            read_matrices::<f32, 2>(&path, &bytes, Dtype::F32, ["entities", "relations"])?;
        let sizes = [entity_rows.len(), relation_rows.len(), relation_dim];
        if dim == 0
            || (kind.scoring().is_complex() && dim % 2 == 1)
            || sizes != [entities * dim, 2 * relations * relation_dim, kind.relation_dim(dim)]
        {
            let expected = format_args!(
                "expected {entities} entity rows and {} relation rows of {kind}, to fit {LABELS}",
                2 * relations
            );
            return Err(Error::file(&path, expected));
        }
        if !entity_rows.iter().chain(&relation_rows).all(|value| value.is_finite()) {
            return Err(Error::file(&path, "it holds values that are not finite"));
        }
        let embeddings =
            Embeddings { kind, dim, entities: entity_rows.into(), relations: relation_rows.into() };
        let stored = SafeTensors::read_metadata(&bytes)
            .ok()
            .and_then(|(_, header)| header.metadata().as_ref()?.get(CHECKSUM).cloned());
        if stored.as_ref().is_some_and(|stored| *stored != checksum(&embeddings)) {
            return Err(Error::file(&path, "it is damaged: its checksum does not match"));
        }
        let graph = Graph { train: train.into(), valid, test, targets, ..Graph::empty(labels) };
        Ok(Self { graph, embeddings, is_verified: stored.is_some(), held_out })
    }
}

fn checksum(embeddings: &Embeddings) -> String {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(bytemuck::cast_slice(embeddings.entities()));
    hasher.update(bytemuck::cast_slice(embeddings.relations()));
    hasher.finalize().to_string()
}

fn read_manifest(folder: &Path) -> Result<Manifest> {
    let path = folder.join(MANIFEST);
    fs::metadata(folder).map_err(Error::io(folder))?;
    if !path.exists() {
        return Err(Error::file(
            folder,
            format_args!("found no {MANIFEST}; give the folder that training wrote"),
        ));
    }
    let manifest: Manifest = parse_json(&path, &fs::read(&path).map_err(Error::io(&path))?)?;
    ps_core::advanced::check_format(FORMAT_VERSION, &path, manifest.format_version)?;
    Ok(manifest)
}

/// Views `bytes` as a matrix of 4-byte values with `columns` columns.
fn matrix(dtype: Dtype, bytes: &[u8], columns: usize) -> TensorView<'_> {
    TensorView::new(dtype, vec![bytes.len() / 4 / columns, columns], bytes).expect("whole rows")
}

fn read_checked(path: &Path, crc32: u32) -> Result<Vec<u8>> {
    let bytes = fs::read(path).map_err(Error::io(path))?;
    if crc32fast::hash(&bytes) != crc32 {
        return Err(Error::file(
            path,
            format_args!(
                "it is damaged or from another model: its checksum is not that in {MANIFEST}"
            ),
        ));
    }
    Ok(bytes)
}

fn parse_json<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::file(path, format_args!("it is damaged: {error}")))
}

/// The values and the number of columns of each named matrix.
fn read_matrices<T: bytemuck::Pod, const N: usize>(
    path: &Path,
    bytes: &[u8],
    dtype: Dtype,
    names: [&str; N],
) -> Result<[(Vec<T>, usize); N]> {
    let file = SafeTensors::deserialize(bytes)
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
