//! The flags of `serve`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use ps_coordinator::{AveragingStrategy, Merge};

use super::consistency::{ServeMode, mode, outer, strategy};
use crate::commands::arguments::{DeviceChoice, seconds};

#[derive(Debug, Args)]
#[command(args_override_self = true)]
pub(crate) struct Serve {
    /// Where to listen. Port 0 picks a free one. Beyond loopback it needs a token and TLS
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051")]
    pub(super) listen: String,
    /// Where to serve Prometheus metrics and a live page, under the same rule
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) http: Option<String>,
    /// A TOML file of these flags, such as `max-staleness = 8`. The command line overrides it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The folder to recover from, and to write the journal and checkpoints to
    #[arg(long, help_heading = "Storage", value_name = "DIR")]
    pub(super) dir: Option<PathBuf>,
    /// Sync each change to a journal before it is acknowledged. This is the default
    #[arg(long, help_heading = "Storage", requires = "dir", overrides_with = "no_journal")]
    journal: bool,
    /// Write only checkpoints, so that a crash loses all since the last
    #[arg(long, help_heading = "Storage", requires = "dir")]
    pub(super) no_journal: bool,
    /// The seconds between checkpoints
    #[arg(long, help_heading = "Storage", value_name = "X", default_value = "300", value_parser = seconds, requires = "dir")]
    pub(super) checkpoint_interval: Duration,
    /// The checkpoints to keep
    #[arg(long, help_heading = "Storage", value_name = "N", default_value_t = 3, requires = "dir")]
    pub(super) keep: usize,

    /// The threads that share each table [default: one a core, up to 8; one for a GPU]
    #[arg(long, help_heading = "Server", value_name = "N")]
    pub(super) shards: Option<usize>,
    #[command(flatten)]
    pub(super) device: DeviceChoice,
    /// The seconds that a worker may be silent before it is evicted
    #[arg(long, help_heading = "Server", value_name = "X", default_value = "10", value_parser = seconds)]
    pub(super) lease: Duration,

    /// How workers are kept in step
    #[arg(long, help_heading = "Consistency", value_name = "async|bounded:S|sync|rounds", default_value = "async", value_parser = mode)]
    pub(super) consistency: ServeMode,
    /// For async and bounded: refuse a push whose table has moved on by more versions
    #[arg(long, help_heading = "Consistency", value_name = "N")]
    pub(super) max_staleness: Option<u64>,
    /// For sync and rounds, which need it: the workers that the first step waits for
    #[arg(long, help_heading = "Consistency", value_name = "N")]
    pub(super) workers: Option<usize>,
    /// For sync and rounds: the pushes with which a step may close
    #[arg(long, help_heading = "Consistency", value_name = "N")]
    pub(super) quorum: Option<usize>,
    /// For sync: the seconds that a step waits after its quorum [default: 0]
    #[arg(long, help_heading = "Consistency", value_name = "X", value_parser = seconds, requires = "quorum")]
    pub(super) grace: Option<Duration>,

    /// How many rounds to run [default: no end]
    #[arg(long, help_heading = "Rounds", value_name = "N")]
    pub(super) rounds: Option<u64>,
    /// mean, arithmetic, speed, momentum:B, ema:DECAY, median, trimmed-mean:TRIM, krum:FAULTY or
    /// multi-krum:FAULTY:KEEP [default: mean]
    #[arg(long, help_heading = "Rounds", value_name = "NAME", value_parser = strategy)]
    pub(super) strategy: Option<AveragingStrategy>,
    /// The outer optimizer: diloco, fedavgm:RATE:MOMENTUM, fedadam:RATE or fedadagrad:RATE
    #[arg(long, help_heading = "Rounds", value_name = "NAME", value_parser = outer)]
    pub(super) outer: Option<Merge>,
    /// The largest norm of a node's change
    #[arg(long, help_heading = "Rounds", value_name = "X")]
    pub(super) max_change: Option<f64>,
    /// The seconds after which a round closes with its quorum [default: it waits for all]
    #[arg(long, help_heading = "Rounds", value_name = "X", value_parser = seconds)]
    pub(super) deadline: Option<Duration>,
    /// How many nodes each round draws [default: all]
    #[arg(long, help_heading = "Rounds", value_name = "N")]
    pub(super) sample: Option<usize>,
    /// Picks the samples
    #[arg(
        long,
        help_heading = "Rounds",
        value_name = "N",
        default_value_t = 0,
        requires = "sample"
    )]
    pub(super) seed: u64,

    /// The memory of the tables. Requests may take what they leave, and an eighth more [default: two thirds of what the process may have]
    #[arg(long, help_heading = "Limits", value_name = "N", value_parser = value_parser!(u64).range(1..1 << 40))]
    pub(super) max_memory_mib: Option<u64>,
    /// The values of one request
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = 8192, value_parser = value_parser!(u64).range(1..=1 << 19))]
    pub(super) max_request_mib: u64,
    /// The workers at one time
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = 1024)]
    pub(super) max_workers: usize,
    /// The tables
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = 65_536)]
    pub(super) max_tables: usize,
    /// The connections of each port, as far as there are file descriptors for them
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = 4096)]
    pub(super) max_connections: usize,

    /// A file with the token that clients must show [default: the variable PARAMSERVE_TOKEN]
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    pub(super) token_file: Option<PathBuf>,
    /// A file with a second token, for readers [default: the variable PARAMSERVE_READ_TOKEN]
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    pub(super) read_token_file: Option<PathBuf>,
    /// The server's certificate, which turns on TLS
    #[arg(long, help_heading = "Security", value_name = "PEM", requires = "tls_key")]
    pub(super) tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, help_heading = "Security", value_name = "PEM", requires = "tls_cert")]
    pub(super) tls_key: Option<PathBuf>,
    /// Let in only clients with a certificate from this authority
    #[arg(long, help_heading = "Security", value_name = "PEM", requires = "tls_cert")]
    pub(super) tls_client_ca: Option<PathBuf>,
    /// Listen beyond loopback without a token and TLS, and without a token admit anyone
    #[arg(long, help_heading = "Security")]
    pub(super) insecure: bool,
}
