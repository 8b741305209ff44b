//! The flags of `train`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use ps_coordinator::Consistency;
use ps_coordinator::advanced::SettingValue;
use ps_coordinator::limits::MAX_SHARDS;
use ps_kge::{LossKind, ModelKind, Negatives, Options};

use crate::flags::{Credentials, DataOptions, DeviceChoice, seconds};

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
pub(crate) struct Train {
    /// A folder with train, valid and test files of triples, or one such file, which is split by the
    /// seed. TSV, CSV, Parquet, N-Triples, Turtle and OpenKE's ids all work [default: a generated family graph]
    pub(crate) data: Option<PathBuf>,
    /// Where to save the model [default: a fresh runs/N]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Go on with the run in --out, or the latest under runs/, with its own data and options. Only
    /// the epochs, workers, shards and device may change, and --refit and --nodes be added
    #[arg(long)]
    pub(crate) resume: bool,
    /// The seconds between checkpoints
    #[arg(long, value_name = "X", default_value = "30", value_parser = seconds)]
    pub(crate) checkpoint_interval: Duration,
    /// Print the results as one JSON object
    #[arg(long)]
    pub(crate) json: bool,

    #[command(flatten)]
    pub(crate) data_options: DataOptions,
    /// Afterwards train again on all triples, for prediction, and keep the held-out score
    #[arg(long, help_heading = "Training")]
    pub(crate) refit: bool,

    /// The scoring function [default: complex]
    #[arg(long, help_heading = "Model", value_parser = model(), ignore_case = true)]
    model: Option<ModelKind>,
    /// What training lowers [default: softmax]
    #[arg(long, help_heading = "Model", value_enum)]
    loss: Option<LossName>,
    /// For the margin loss [default: 2], and the adversarial one [default: 9 for distances, otherwise 0]
    #[arg(long, help_heading = "Model", value_name = "X")]
    margin: Option<f32>,
    /// The floats in an entity's row, which for complex numbers is twice the rank [default: 200; up to 2,000 on a GPU]
    #[arg(long, help_heading = "Model", value_name = "N")]
    dim: Option<usize>,
    /// The wrong answers that a batch is contrasted with [default: from the number of entities, and the device]
    #[arg(long, help_heading = "Model", value_name = "N|all")]
    negatives: Option<Negatives>,
    /// The weight of the N3 penalty [default: 0 for distances; otherwise from the graph's density, then tuned]
    #[arg(long, help_heading = "Model", value_name = "X")]
    regularization: Option<f64>,
    /// The weight of relation prediction, an extra loss [default: 4 for ComplEx of 1,000 floats or more on a graph of 100 relations or more, otherwise 0]
    #[arg(long, help_heading = "Model", value_name = "X")]
    relation_weight: Option<f64>,

    /// Run exactly N passes, and keep the best [default: until validation stops improving]
    #[arg(long, help_heading = "Training", value_name = "N")]
    epochs: Option<u64>,
    /// The examples in one push; each triple makes two [default: from the number of triples]
    #[arg(long, help_heading = "Training", value_name = "N")]
    batch_size: Option<usize>,
    /// Adagrad's learning rate [default: from the model and the graph's density]
    #[arg(long, help_heading = "Training", value_name = "X")]
    lr: Option<f64>,
    /// Picks the split, the first weights and the batches [default: 0]
    #[arg(long, help_heading = "Training", value_name = "N")]
    pub(crate) seed: Option<u64>,

    /// The worker threads. For tables that stay on a GPU, they prepare its batches [default: those of the resumed run, or one a core; up to 4 if sync or on a GPU, and 1 if both]
    #[arg(long, help_heading = "Server", value_name = "N")]
    workers: Option<usize>,
    /// The server threads that share each table [default: one a core, up to 8]
    #[arg(long, help_heading = "Server", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_SHARDS as u64))]
    pub(crate) shards: Option<usize>,
    #[command(flatten)]
    pub(crate) device: DeviceChoice,
    /// Keep the tables on the GPU only if, with their optimizer state, they take at most this much [default: whenever the GPU has room]
    #[arg(long, help_heading = "Server", value_name = "N", value_parser = RangedU64ValueParser::<u64>::new().range(0..1 << 40))]
    pub(crate) max_gpu_table_mib: Option<u64>,
    /// How workers are kept in step. With bounded:S, none gets more than S steps ahead of the
    /// slowest. Sync runs with the same number of workers repeat bit for bit [default: async]
    #[arg(long, help_heading = "Server", value_name = "async|sync|bounded:S", value_parser = mode)]
    pub(crate) consistency: Option<Consistency>,
    /// Train on the servers that `serve` runs, together with any other process that has the same data
    /// and options. Several servers share the model, and must be async
    #[arg(long, help_heading = "Remote server", value_name = "HOST:PORT[,...]", conflicts_with_all = ["resume", "refit", "checkpoint_interval", "shards", "consistency"])]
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

/// Any mode but rounds. Sync comes with 0 workers.
pub(super) fn mode(text: &str) -> Result<Consistency, &'static str> {
    let mode = Consistency::parse(text).ok().filter(|mode| !matches!(mode, Consistency::Rounds(_)));
    mode.ok_or("expected async, sync, or bounded:S with a number of steps, such as bounded:2")
}
