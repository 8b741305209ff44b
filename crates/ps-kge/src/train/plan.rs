//! Stores a run's data source and settings in `run.json`, so that the run can be resumed from its folder alone.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use ps_core::advanced::{seal, unseal};
use ps_worker::{Client, TableSpec};

use super::{Options, Settings};
use crate::base::{Error, Existing, ModelKind, Result, write};
use crate::eval::Device;
use crate::graph::Graph;
use crate::import::ReadOptions;
use crate::model::{Loss, Negatives};

const FORMAT_VERSION: u32 = 2;
const FILE_NAME: &str = "run.json";
/// The server buffer through which the processes of a shared job compare plans. It has a fixed size, so that every
/// process can attach to it.
const SHARED_TABLE: &str = "plan";
const SHARED_BYTES: usize = 1024;

/// The data source and the settings that a run was started with.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The path that the graph was read from, or `None` if it was generated.
    pub source: Option<String>,
    /// The options that the graph was read with.
    pub reading: ReadOptions,
    /// Whether the run ends by training on all triples.
    pub refit: bool,
    /// The server's consistency mode, as the caller spells it.
    pub consistency: String,
    /// The run's seed, which may also have split the graph.
    pub seed: u64,
    /// The number of models in the ensemble, or `None` for as many as the default budget affords.
    pub members: Option<usize>,
    /// The folder of the model that the run goes on from, and the checksum of its weights.
    pub from: Option<(String, u32)>,
    /// Whether `reading` says all about how the data was read. In format version 1 it does not.
    pub(crate) has_whole_reading: bool,
    pub(crate) graph: Fingerprint,
    pub(crate) model: ModelKind,
    pub(crate) loss: Loss,
    pub(crate) dim: usize,
    pub(crate) negatives: Negatives,
    pub(crate) batch_size: usize,
    pub(crate) learning_rate: f64,
    pub(crate) regularization: f64,
    pub(crate) tunes_regularization: bool,
    pub(crate) epochs: Option<u64>,
    pub(crate) workers: usize,
    /// Format version 1 lacks this field and the next.
    pub(crate) relation_weight: f64,
    pub(crate) epoch_limit: Option<u64>,
}

/// Identifies a graph, so that a run is never resumed or joined with other data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub(crate) entities: usize,
    pub(crate) relations: usize,
    pub(crate) triples: [usize; 3],
    /// The checksum of the names, the splits and the targets, in their order.
    pub(crate) crc32: u32,
}

impl Fingerprint {
    pub(super) fn new(graph: &Graph) -> Self {
        let (labels, splits) = (graph.labels(), [graph.train(), graph.valid(), graph.test()]);
        let mut hasher = crc32fast::Hasher::new();
        for name in labels.entities.iter().chain(&labels.relations) {
            hasher.update(name.as_bytes());
            hasher.update(&[0xff]);
        }
        for triples in splits {
            hasher.update(bytemuck::cast_slice(triples));
        }
        hasher.update(bytemuck::cast_slice(&graph.targets));
        let (entities, relations) = (labels.entities.len(), labels.relations.len());
        Self { entities, relations, triples: splits.map(<[_]>::len), crc32: hasher.finalize() }
    }

    fn check_same(self, now: Self) -> Result<()> {
        let names =
            ["training triples", "validation triples", "test triples", "entities", "relations"];
        let counts = |of: Self| of.triples.into_iter().chain([of.entities, of.relations]);
        match names
            .into_iter()
            .zip(counts(self).zip(counts(now)))
            .find(|(_, (then, now))| then != now)
        {
            Some((what, (then, now))) => Err(conflict(format_args!("{then} {what}"), now)),
            None if self != now => Err(conflict(
                "other names, triples or targets, or another order of them",
                "those of this data",
            )),
            None => Ok(()),
        }
    }
}

impl Plan {
    /// The plan of a new run.
    pub fn new(
        graph: &Graph,
        settings: &Settings,
        source: Option<String>,
        consistency: String,
    ) -> Self {
        let model = &settings.model;
        Self {
            source,
            reading: ReadOptions::default(),
            refit: false,
            members: Some(1),
            from: None,
            has_whole_reading: true,
            consistency,
            model: model.kind,
            loss: model.loss,
            seed: model.seed,
            graph: Fingerprint::new(graph),
            dim: model.dim,
            negatives: model.negatives,
            batch_size: settings.batch_size,
            learning_rate: model.learning_rate,
            regularization: model.regularization,
            tunes_regularization: settings.tunes_regularization,
            epochs: settings.epochs,
            workers: settings.workers,
            relation_weight: model.relation_weight,
            epoch_limit: settings.epoch_limit,
        }
    }

    /// Loads the plan in `folder`, if there is one.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let load =
            || Ok(unseal(FORMAT_VERSION, &path, &fs::read(&path).map_err(Error::io(&path))?)?);
        path.exists().then(load).transpose()
    }

    /// Writes the plan of a new run. Fails if `folder` already has a plan.
    pub fn create(&self, folder: &Path) -> Result<()> {
        write(folder, FILE_NAME, seal(FORMAT_VERSION, self).as_bytes(), Existing::Refuse)
    }

    /// Writes the plan, replacing the earlier one.
    pub fn replace(&self, folder: &Path) -> Result<()> {
        write(folder, FILE_NAME, seal(FORMAT_VERSION, self).as_bytes(), Existing::Replace)
    }

    /// Removes the plan from `folder`.
    pub fn remove(folder: &Path) -> Result<()> {
        let path = folder.join(FILE_NAME);
        fs::remove_file(&path).map_err(Error::io(&path))
    }

    /// The settings to resume the run with. `options` may change the epochs, the workers and the device. Any other
    /// option that is set must match the plan.
    pub fn resume(&self, graph: &Graph, options: &Options, consistency: &str) -> Result<Settings> {
        self.check(Fingerprint::new(graph), options)?;
        same("consistency", &*self.consistency, Some(consistency))?;
        let whole = Options {
            epochs: options.epochs.or(self.epochs),
            workers: options.workers.or(Some(self.workers)),
            regularization: Some(self.regularization),
            device: options.device.clone(),
            ..self.options()
        };
        Ok(Settings {
            tunes_regularization: self.tunes_regularization && whole.epochs.is_none(),
            epoch_limit: self.epoch_limit.filter(|_| whole.epochs.is_none()),
            ..Settings::choose_portable(graph, &whole)?
        })
    }

    /// Stores this plan on the server if it is the first. Otherwise fails unless it matches the stored plan.
    pub(super) fn agree(&self, client: &Client) -> Result<()> {
        let text = format!("{:SHARED_BYTES$}", serde_json::to_string(self).expect("plain data"));
        client.create(TableSpec::buffer(SHARED_TABLE, text.into_bytes()))?;
        let first: Self = serde_json::from_slice(client.pull(SHARED_TABLE)?.values.as_bytes())
            .map_err(|_| {
                ps_core::Error::invalid(format!(
                    "the server's table {SHARED_TABLE:?} is not a training run's"
                ))
            })?;
        first.check(self.graph, &self.options())?;
        let epochs = |plan: &Self| {
            plan.epochs
                .map_or("until validation stops improving".into(), |epochs| epochs.to_string())
        };
        same("epochs", &*epochs(&first), Some(&*epochs(self)))?;
        let limit = |plan: &Self| plan.epoch_limit.unwrap_or(u64::MAX);
        same("an epoch limit of", limit(&first), Some(limit(self)))?;
        same(
            "tuning of its regularization",
            first.tunes_regularization,
            Some(self.tunes_regularization),
        )
    }

    fn options(&self) -> Options {
        Options {
            model: Some(self.model),
            loss: Some(self.loss.into()),
            margin: self.loss.margin(),
            dim: Some(self.dim),
            negatives: Some(self.negatives),
            epochs: self.epochs,
            batch_size: Some(self.batch_size),
            learning_rate: Some(self.learning_rate),
            regularization: Some(self.regularization).filter(|_| !self.tunes_regularization),
            relation_weight: Some(self.relation_weight),
            device: Device::default(),
            workers: Some(self.workers),
            seed: self.seed,
        }
    }

    /// Fails if the graph, or an option that affects the model, differs from this run's.
    fn check(&self, graph: Fingerprint, options: &Options) -> Result<()> {
        same("seed", self.seed, Some(options.seed))?;
        self.graph.check_same(graph)?;
        same("model", self.model, options.model)?;
        let margin = options
            .margin
            .or(self.loss.margin().filter(|_| options.loss == Some(self.loss.into())));
        same("loss", self.loss, Options { margin, ..options.clone() }.loss_of(self.model))?;
        same("dim", self.dim, options.dim)?;
        same("negatives", self.negatives, options.negatives)?;
        same("batch size", self.batch_size, options.batch_size)?;
        same("learning rate", self.learning_rate, options.learning_rate)?;
        same("regularization", self.regularization, options.regularization)?;
        same("relation weight", self.relation_weight, options.relation_weight)?;
        if self.tunes_regularization && options.regularization.is_some() {
            return Err(conflict("its regularization tuned", "a fixed one"));
        }
        Ok(())
    }
}

fn same<T: Copy + PartialEq + Display>(what: &str, planned: T, asked: Option<T>) -> Result<()> {
    asked
        .filter(|asked| *asked != planned)
        .map_or(Ok(()), |asked| Err(conflict(format_args!("{what} {planned}"), asked)))
}

pub(super) fn conflict(planned: impl Display, asked: impl Display) -> Error {
    Error::Conflict { planned: planned.to_string(), asked: asked.to_string() }
}
