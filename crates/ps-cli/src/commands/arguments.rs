//! The grammar of the command line.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use ps_coordinator::Consistency;
use ps_coordinator::limits::MAX_SHARDS;
use ps_kge::{LossKind, ModelKind, Negatives, Options};

use super::export::Export;
use super::predict::{Predict, Similar};
use super::serve::Serve;
use crate::flags::{Credentials, DataOptions, FileLayout};

/// A parameter server, and knowledge-graph embeddings trained through it.
#[derive(Debug, Parser)]
#[command(name = "paramserve", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Train embeddings of a knowledge graph, and score them on its test triples
    Train(Box<Train>),
    /// Score a saved model
    Evaluate(Evaluate),
    /// List a model's best tails, heads or new pairs
    Predict(Predict),
    /// List the entities that a model has nearest to one
    Similar(Similar),
    /// Write a model's embeddings with their names, as TSV and for NumPy
    Export(Export),
    /// Describe a data set, a model or a checkpoint, and verify its checksums
    Inspect(Inspect),
    /// Run a server for workers in other processes
    Serve(Box<Serve>),
    /// Show a server's tables and workers, and whom it is waiting for
    Status(Status),
    /// Spread what some servers have stored over the folders of another number of servers
    Reshard(Reshard),
    /// List the CPU's instruction level and the GPU adapters, and check or time their kernels
    Devices(Devices),
    /// Print the script with which a shell completes this command
    Completions {
        /// For bash, try `source <(paramserve completions bash)`
        shell: clap_complete::Shell,
    },
}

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
    pub(crate) consistency: Option<Mode>,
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

#[derive(Debug, Args)]
pub(crate) struct Evaluate {
    /// The folder that `train` wrote
    pub(crate) dir: PathBuf,
    /// A folder with a test file, or one file. Triples that the model was trained or validated on are
    /// left out [default: the model's own test triples]
    pub(crate) data: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) layout: FileLayout,
    #[command(flatten)]
    pub(crate) device: DeviceChoice,
    /// Print the results as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Inspect {
    /// A file or folder of triples, a folder that `train` wrote, a server's folder, or one checkpoint
    pub(crate) path: PathBuf,
    #[command(flatten)]
    pub(crate) data_options: DataOptions,
    /// Print the results as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Status {
    /// The server, or all that share a model
    #[arg(value_name = "HOST:PORT[,...]")]
    pub(crate) server: String,
    /// Print the results as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) credentials: Credentials,
}

#[derive(Debug, Args)]
pub(crate) struct Reshard {
    /// For each old server in order, its folder or one of its checkpoints
    #[arg(value_name = "PATH", required = true)]
    pub(crate) from: Vec<PathBuf>,
    /// For each new server in order, a new folder to start it on
    #[arg(long, value_name = "DIR", required = true, num_args = 1..)]
    pub(crate) to: Vec<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Devices {
    /// Compare every kernel of the GPU with the CPU's, and fail if one differs
    #[arg(long)]
    pub(crate) check: bool,
    /// Time the matrix product and a training step, every optimizer beside a copy and an upload, and a whole push beside the CPU's
    #[arg(long)]
    pub(crate) bench: bool,
    /// Part of the name of the adapter to use, or '#N' for its place in the list [default: the first]
    #[arg(long, value_name = "NAME")]
    pub(crate) adapter: Option<String>,
    /// Print the results as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct DeviceChoice {
    /// Where the arithmetic is done [default: cpu]
    #[arg(long, help_heading = "Device", value_enum)]
    pub(crate) device: Option<DeviceKind>,
    /// With --device gpu, part of the adapter's name, or '#N' for its place in `devices` [default: the first]
    #[arg(long, help_heading = "Device", value_name = "NAME")]
    pub(crate) adapter: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum DeviceKind {
    Cpu,
    Gpu,
}

/// Options that each make sense, but not together.
#[derive(Debug)]
pub(crate) struct WrongUsage(pub(crate) &'static str);

impl fmt::Display for WrongUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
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

#[derive(Clone, Copy, Debug)]
pub(crate) enum Mode {
    Async,
    Bounded(u64),
    Sync,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_workers(1).fmt(f)
    }
}

impl Mode {
    pub(crate) fn with_workers(self, workers: usize) -> Consistency {
        match self {
            Self::Async => Consistency::Async,
            Self::Bounded(steps) => Consistency::Bounded(steps),
            Self::Sync => Consistency::sync(workers),
        }
    }
}

pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=604_800.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.001 to 604800")
}

pub(crate) fn mode(text: &str) -> Result<Mode, &'static str> {
    match (text, text.strip_prefix("bounded:").map(str::parse)) {
        ("async", _) => Ok(Mode::Async),
        ("sync", _) => Ok(Mode::Sync),
        (_, Some(Ok(steps))) => Ok(Mode::Bounded(steps)),
        _ => Err("expected async, sync, or bounded:S with a number of steps, such as bounded:2"),
    }
}
