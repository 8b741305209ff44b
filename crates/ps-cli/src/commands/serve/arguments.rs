//! The command-line flags of `serve`.

use std::path::PathBuf;

use clap::{Args, value_parser};

use super::replication::Replication;
use super::settings::Settings;
use crate::flags::DeviceChoice;

#[derive(Debug, Args)]
#[command(args_override_self = true)]
pub(crate) struct Serve {
    /// The address to listen on. Port 0 picks a free port. A non-loopback address requires a token and TLS
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051")]
    pub(super) listen: String,
    /// The address for Prometheus metrics and a live status page. A non-loopback address requires a token and TLS
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) http: Option<String>,
    /// A TOML file that sets these flags, such as `max-staleness = 8`. Flags on the command line take precedence
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    pub(super) settings: Settings,
    #[command(flatten)]
    pub(super) device: DeviceChoice,

    /// The memory limit for tables, in MiB. Requests may use what the tables leave free, plus an eighth of the limit
    /// [default: two thirds of the memory available to the process]
    #[arg(long, help_heading = "Limits", value_name = "N", value_parser = value_parser!(u64).range(1..1 << 40))]
    pub(super) max_memory_mib: Option<u64>,
    /// The maximum size of the values in one request, in MiB
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = 8192, value_parser = value_parser!(u64).range(1..=1 << 19))]
    pub(super) max_request_mib: u64,
    /// How much of the latest log is kept in memory for replicas, in MiB. A replica that lags by more needs a new copy
    /// [default: an eighth of the memory limit, from 32 to 256]
    #[arg(long, help_heading = "Limits", value_name = "N", value_parser = value_parser!(u64).range(1..1 << 40))]
    pub(super) max_backlog_mib: Option<u64>,
    /// The maximum number of workers at one time
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = 1024)]
    pub(super) max_workers: usize,
    /// The maximum number of tables
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = 65_536)]
    pub(super) max_tables: usize,
    /// The maximum number of connections per port. The file descriptor limit may lower it
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = 4096)]
    pub(super) max_connections: usize,

    /// A file with the token that clients must present [default: the variable PARAMSERVE_TOKEN]
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    pub(super) token_file: Option<PathBuf>,
    /// A file with a second token that grants read-only access [default: the variable PARAMSERVE_READ_TOKEN]
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    pub(super) read_token_file: Option<PathBuf>,
    /// A file that names the sites to refuse, one on each line. It is read again each second
    #[arg(long, help_heading = "Security", value_name = "FILE")]
    pub(super) revoked_sites: Option<PathBuf>,
    /// The server's certificate. Enables TLS
    #[arg(long, help_heading = "Security", value_name = "PEM", requires = "tls_key")]
    pub(super) tls_cert: Option<PathBuf>,
    /// The private key for --tls-cert
    #[arg(long, help_heading = "Security", value_name = "PEM", requires = "tls_cert")]
    pub(super) tls_key: Option<PathBuf>,
    /// Accept only clients with a certificate signed by this certificate authority
    #[arg(long, help_heading = "Security", value_name = "PEM", requires = "tls_cert")]
    pub(super) tls_client_ca: Option<PathBuf>,
    /// Allow a non-loopback address without a token and TLS. If no token is set, anyone can connect
    #[arg(long, help_heading = "Security")]
    pub(super) insecure: bool,

    #[command(flatten)]
    pub(super) replication: Replication,
}
