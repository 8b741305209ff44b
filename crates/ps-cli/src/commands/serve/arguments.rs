//! The flags of `serve`.

use std::path::PathBuf;

use clap::{Args, value_parser};

use super::settings::Settings;
use crate::flags::DeviceChoice;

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

    #[command(flatten)]
    pub(super) settings: Settings,
    #[command(flatten)]
    pub(super) device: DeviceChoice,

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
