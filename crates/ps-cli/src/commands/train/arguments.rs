//! The command-line flags of `train`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use ps_coordinator::Consistency;
use ps_coordinator::advanced::SettingValue;
use ps_coordinator::limits::MAX_SHARDS;
use ps_kge::{LossKind, ModelKind, Negatives, Options};

use crate::flags::{Credentials, DataOptions, DeviceChoice, seconds};

const MAX_MEMBERS: u64 = 64;

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
pub(crate) struct Train {
    /// A folder with train, valid and test files of triples, or a single file, which is split at random using --seed.
    /// Reads TSV, CSV, Parquet, JSON Lines, RDF, and the folders of OpenKE and LibKGE [default: a generated family graph]
    pub(crate) data: Option<PathBuf>,
    /// The folder to save the model in [default: a new runs/N]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Resume the run in --out, or the latest run under runs/, with its original data and options. You may change only
    /// the epochs, ensemble, workers, shards and device, and add --refit and --nodes
    #[arg(long)]
    pub(crate) resume: bool,
    /// Go on from the model in this folder, on data that may have new triples, entities and relations
    #[arg(long, value_name = "DIR")]
    pub(crate) from: Option<PathBuf>,
    /// The time between checkpoints, in seconds
    #[arg(long, value_name = "X", default_value = "30", value_parser = seconds)]
    pub(crate) checkpoint_interval: Duration,
    /// Print the results as one JSON object
    #[arg(long)]
    pub(crate) json: bool,

    #[command(flatten)]
    pub(crate) data_options: DataOptions,
    /// After evaluation, retrain on all triples for better predictions. The reported score remains the held-out score
    #[arg(long, help_heading = "Training")]
    pub(crate) refit: bool,
    /// Train N models and average them, for steadier predictions [default: as many as are cheap, up to 8; 1 with
    /// --epochs, --dim or --server, and for the generated graph; with --from, as that model has]
    #[arg(long, help_heading = "Training", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_MEMBERS))]
    pub(crate) ensemble: Option<usize>,

    /// The scoring function [default: complex]
    #[arg(long, help_heading = "Model", value_parser = model(), ignore_case = true)]
    model: Option<ModelKind>,
    /// The loss function [default: softmax]
    #[arg(long, help_heading = "Model", value_enum)]
    loss: Option<LossName>,
    /// The margin of the margin loss [default: 2] or the adversarial loss [default: 9 for distance models, otherwise 0]
    #[arg(long, help_heading = "Model", value_name = "X")]
    margin: Option<f32>,
    /// The embedding size, in floats per entity. For complex-valued models this is twice the rank [default: 200; up to
    /// 2,000 on a GPU]
    #[arg(long, help_heading = "Model", value_name = "N")]
    dim: Option<usize>,
    /// The number of negative samples per batch, or all entities [default: chosen from the number of entities and the
    /// device]
    #[arg(long, help_heading = "Model", value_name = "N|all")]
    negatives: Option<Negatives>,
    /// The weight of N3 regularization [default: 0 for distance models; otherwise chosen from the graph's density, then
    /// tuned]
    #[arg(long, help_heading = "Model", value_name = "X")]
    regularization: Option<f64>,
    /// The weight of the auxiliary relation prediction loss [default: 4 for ComplEx with 1,000 floats or more on a
    /// graph with 100 relations or more, otherwise 0]
    #[arg(long, help_heading = "Model", value_name = "X")]
    relation_weight: Option<f64>,

    /// Train for exactly N epochs, and keep the best epoch's weights [default: until validation stops improving]
    #[arg(long, help_heading = "Training", value_name = "N")]
    epochs: Option<u64>,
    /// The number of examples per batch. Each triple gives two examples [default: chosen from the number of triples]
    #[arg(long, help_heading = "Training", value_name = "N")]
    batch_size: Option<usize>,
    /// The learning rate of Adagrad [default: chosen from the model and the graph's density]
    #[arg(long, help_heading = "Training", value_name = "X")]
    lr: Option<f64>,
    /// The random seed for the data split, the initial weights and the batches [default: 0]
    #[arg(long, help_heading = "Training", value_name = "N")]
    pub(crate) seed: Option<u64>,

    /// The number of worker threads. When the tables stay on a GPU, workers prepare its batches [default: as in the
    /// resumed run, or one per core; up to 4 if sync or on a GPU, and 1 if both]
    #[arg(long, help_heading = "Server", value_name = "N")]
    workers: Option<usize>,
    /// The number of server threads that each table is divided among [default: one per core, up to 8]
    #[arg(long, help_heading = "Server", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_SHARDS as u64))]
    pub(crate) shards: Option<usize>,
    #[command(flatten)]
    pub(crate) device: DeviceChoice,
    /// Keep the tables on the GPU only if they and their optimizer state fit in this many MiB [default: whenever the
    /// GPU has room]
    #[arg(long, help_heading = "Server", value_name = "N", value_parser = RangedU64ValueParser::<u64>::new().range(0..1 << 40))]
    pub(crate) max_gpu_table_mib: Option<u64>,
    /// How workers are synchronized. With bounded:S, no worker gets more than S steps ahead of the slowest. Sync runs
    /// with the same number of workers are reproducible bit for bit [default: async]
    #[arg(long, help_heading = "Server", value_name = "async|sync|bounded:S", value_parser = mode)]
    pub(crate) consistency: Option<Consistency>,
    /// Train on servers started with `serve`, together with any other process that has the same data and options. With
    /// several servers, each holds a part of the model
    #[arg(long, help_heading = "Remote server", value_name = "HOST:PORT[,...]", conflicts_with_all = ["resume", "from", "refit", "checkpoint_interval", "shards", "consistency"])]
    pub(crate) server: Option<String>,
    #[command(flatten)]
    pub(crate) credentials: Credentials,
}

impl Train {
    pub(crate) fn options(&self) -> Options {
        let mut options = Options::default();
        (options.model, options.margin) = (self.model, self.margin);
        options.loss = self.loss.map(|loss| match loss {
            LossName::Softmax => LossKind::Softmax,
            LossName::Margin => LossKind::Margin,
            LossName::Adversarial => LossKind::Adversarial,
        });
        options.dim = self.dim;
        options.negatives = self.negatives;
        options.regularization = self.regularization;
        options.relation_weight = self.relation_weight;
        options.epochs = self.epochs;
        options.batch_size = self.batch_size;
        options.learning_rate = self.lr;
        options.workers = self.workers;
        options.seed = self.seed.unwrap_or_default();
        options
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum LossName {
    Softmax,
    Margin,
    Adversarial,
}

fn model() -> impl TypedValueParser<Value = ModelKind> {
    PossibleValuesParser::new(ModelKind::ALL.iter().map(|kind| kind.name()))
        .try_map(|name| name.parse::<ModelKind>())
}

/// Parses any consistency mode except rounds. Sync is returned with 0 workers, and the caller sets the real count.
pub(super) fn mode(text: &str) -> Result<Consistency, &'static str> {
    let mode = Consistency::parse(text).ok().filter(|mode| !matches!(mode, Consistency::Rounds(_)));
    mode.ok_or("expected async, sync, or bounded:S with a number of steps, such as bounded:2")
}
