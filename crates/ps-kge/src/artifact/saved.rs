//! Saves and loads the folder that holds a trained model and its graph.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use safetensors::Dtype;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Objective;
use super::weights::{matrix, read_matrices};
use crate::base::{
    Embeddings, Error, Existing, Labels, ModelKind, Result, TripleSample, temporary_file, write,
};
use crate::eval::{Device, Evaluation};
use crate::graph::{Graph, Split};
use crate::import::HeldOut;
use crate::predict::Predictor;
use crate::probability::Calibration;
use crate::train::Plan;

const FORMAT_VERSION: u32 = 2;

const MANIFEST: &str = "model.json";
const LABELS: &str = "labels.json";
const TRIPLES: &str = "triples.safetensors";
const WEIGHTS: &str = "model.safetensors";

/// The matrices of the triples file beside the splits. Each is left out if it is empty.
const FURTHER_TRIPLES: [&str; 4] = ["false_train", "false_valid", "false_test", "inherited"];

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
    /// Format version 1 lacks this field and those below.
    weights_crc32: Option<u32>,
    members: Option<usize>,
    refit: Option<bool>,
    objective: Option<Objective>,
    calibration: Option<Calibration>,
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
    /// Whether the model was trained on the validation and test splits too.
    pub is_refitted: bool,
    /// What the model was trained to minimize, if that is known.
    pub objective: Option<Objective>,
    /// What turns the model's scores into probabilities.
    pub calibration: Option<Calibration>,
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
        Self {
            graph,
            embeddings,
            is_verified: true,
            held_out: None,
            is_refitted: false,
            objective: None,
            calibration: None,
        }
    }

    /// Calibrates the model on its validation split, unless it is calibrated or was trained on that split.
    #[must_use]
    pub fn calibrated(mut self) -> Self {
        if self.calibration.is_none() && !self.is_refitted {
            self.calibration = Calibration::fit(&self.embeddings, &self.graph);
        }
        self
    }

    /// A predictor of the `top` best results, with probabilities if the model is calibrated.
    pub fn predictor(&self, top: usize) -> Predictor<'_> {
        Predictor::new(&self.graph, &self.embeddings, top).calibrated(self.calibration.as_ref())
    }

    /// The graph, with every triple that the model was trained on in its training split.
    pub fn trained_graph(&self) -> Cow<'_, Graph> {
        if self.is_refitted { Cow::Owned(self.graph.merged()) } else { Cow::Borrowed(&self.graph) }
    }

    /// The ranking and the classification of the test split, or `None` if that is empty. For a refitted model they are
    /// those from before the refit.
    pub fn evaluate(&self, device: &Device) -> Result<Option<Evaluation>> {
        if self.is_refitted {
            return Ok(self.held_out.clone());
        }
        let triples = [self.graph.test(), self.graph.false_triples(Split::Test)];
        Ok(device
            .evaluate(&self.embeddings, &self.graph)?
            .map(|ranking| self.with_classification(ranking, triples)))
    }

    /// The ranking and the classification of `held_out`, which was read for [`trained_graph`](Self::trained_graph).
    pub fn evaluate_on(&self, device: &Device, held_out: &HeldOut) -> Result<Evaluation> {
        let ranking = device.evaluate_on(&self.embeddings, held_out, &self.trained_graph())?;
        Ok(self.with_classification(ranking, [&held_out.triples, &held_out.false_triples]))
    }

    fn with_classification(
        &self,
        ranking: Evaluation,
        triples: [&[TripleSample]; 2],
    ) -> Evaluation {
        let classification = self
            .calibration
            .as_ref()
            .and_then(|own| own.classify(&self.embeddings, &self.graph, triples));
        Evaluation { classification, ..ranking }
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
        let Self { graph, embeddings, .. } = self;
        let splits = Split::ALL.map(|split| (split.name(), graph.split(split)));
        let further = graph.false_triples.iter().chain([&graph.inherited]).map(Vec::as_slice);
        let further =
            FURTHER_TRIPLES.into_iter().zip(further).filter(|(_, triples)| !triples.is_empty());
        let matrices = splits
            .into_iter()
            .chain(further)
            .map(|(name, triples)| (name, matrix(Dtype::U32, bytemuck::cast_slice(triples), 3)));
        let triples = safetensors::serialize(matrices, None).expect("plain matrices");
        let labels = serde_json::to_vec(graph.labels()).expect("plain data");
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            model: embeddings.kind.name().into(),
            crc32: [&labels, &triples].map(|bytes| crc32fast::hash(bytes)),
            targets: graph.targets.clone(),
            held_out: self.held_out.clone(),
            weights_crc32: Some(embeddings.checksum()),
            members: Some(embeddings.members),
            refit: Some(self.is_refitted),
            objective: self.objective,
            calibration: self.calibration.clone(),
        };
        let manifest = serde_json::to_vec_pretty(&manifest).expect("plain data");

        write(folder, LABELS, &labels, existing)?;
        write(folder, TRIPLES, &triples, existing)?;
        embeddings.write(folder, WEIGHTS, existing)?;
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
        let manifest = read_manifest(folder)?;
        let Manifest {
            crc32: [labels_crc32, triples_crc32],
            targets,
            held_out,
            objective,
            calibration,
            ..
        } = manifest;
        let kind: ModelKind =
            manifest.model.parse().map_err(|error| Error::file(&folder.join(MANIFEST), error))?;
        let path = folder.join(LABELS);
        let labels: Labels = parse_json(&path, &read_checked(&path, labels_crc32)?)?;
        let relations = labels.relations.len();
        if !labels.is_consistent()
            || targets.iter().any(|&target| target as usize >= relations)
            || calibration.as_ref().is_some_and(|own| own.offsets.len() != relations)
        {
            return Err(Error::file(
                &path,
                format_args!("its lists do not fit each other, or {MANIFEST}"),
            ));
        }
        let graph =
            Graph { targets, ..read_triples(&folder.join(TRIPLES), triples_crc32, labels)? };

        let (mut embeddings, is_verified) =
            Embeddings::read(&folder.join(WEIGHTS), kind, graph.labels())?;
        if is_verified
            && manifest.weights_crc32.is_some_and(|stored| stored != embeddings.checksum())
        {
            return Err(Error::file(
                &folder.join(WEIGHTS),
                format_args!(
                    "it is not the model that {MANIFEST} describes; if training was cut off while it saved, resume it"
                ),
            ));
        }
        // Weights that another program wrote need not be the ensemble that was calibrated.
        embeddings.members = manifest.members.filter(|_| is_verified).unwrap_or(1);
        let parts = if kind.scoring().is_complex() { embeddings.dim / 2 } else { embeddings.dim };
        if !parts.is_multiple_of(embeddings.members) {
            return Err(Error::file(
                &folder.join(MANIFEST),
                format_args!("its number of members does not fit {WEIGHTS}"),
            ));
        }
        // In format version 1, only the run's plan has the objective, and tells of a refit that had nothing to test on.
        let plan = manifest.refit.is_none().then(|| Plan::load(folder).ok().flatten()).flatten();
        let objective = objective.or(plan.as_ref().map(|plan| Objective {
            loss: plan.loss,
            regularization: plan.regularization,
            relation_weight: plan.relation_weight,
            epochs: None,
        }));
        let is_untested_refit =
            plan.is_some_and(|plan| plan.refit) && graph.targeted(graph.test()).is_empty();
        let is_refitted = manifest.refit.unwrap_or(held_out.is_some() || is_untested_refit);
        let calibration = calibration.filter(|_| is_verified);
        Ok(Self { graph, embeddings, is_verified, held_out, is_refitted, objective, calibration })
    }
}

fn read_triples(path: &Path, crc32: u32, labels: Labels) -> Result<Graph> {
    let bytes = read_checked(path, crc32)?;
    let splits = read_matrices(path, &bytes, Dtype::U32, Split::ALL.map(Split::name))?;
    let further = FURTHER_TRIPLES.map(|name| {
        read_matrices(path, &bytes, Dtype::U32, [name]).map_or((Vec::new(), 3), |[matrix]| matrix)
    });
    let fits = |(triples, columns): &(Vec<TripleSample>, usize)| {
        *columns == 3 && triples.iter().all(|triple| labels.covers(triple))
    };
    if splits[0].0.is_empty() || !splits.iter().chain(&further).all(fits) {
        return Err(Error::file(path, format_args!("its triples do not fit {LABELS}")));
    }
    let ([train, valid, test], [false_triples @ .., inherited]) =
        (splits.map(|(triples, _)| triples), further.map(|(triples, _)| triples));
    Ok(Graph { train: train.into(), valid, test, false_triples, inherited, ..Graph::empty(labels) })
}

fn read_manifest(folder: &Path) -> Result<Manifest> {
    let path = folder.join(MANIFEST);
    fs::metadata(folder).map_err(Error::io(folder))?;
    if !path.exists() {
        return Err(Error::file(
            folder,
            format_args!(
                "found no {MANIFEST}; give the folder that training wrote, or finish its run with `train --resume`"
            ),
        ));
    }
    let manifest: Manifest = parse_json(&path, &fs::read(&path).map_err(Error::io(&path))?)?;
    ps_core::advanced::check_format(FORMAT_VERSION, &path, manifest.format_version)?;
    Ok(manifest)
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
