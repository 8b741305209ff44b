//! Reads tokens and TLS certificates, and connects to remote servers with them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use ps_net::{Identity, Remote, Token};
use ps_worker::Router;

pub(crate) const TOKEN_VARIABLE: &str = "PARAMSERVE_TOKEN";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Args)]
#[command(next_help_heading = "Remote server")]
#[group(requires = "server")]
pub(crate) struct Credentials {
    /// A file with the server's token [default: the variable PARAMSERVE_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust this certificate authority or self-signed certificate
    #[arg(long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,
    /// The client certificate, if the server requires one
    #[arg(long, value_name = "PEM", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// The private key for --tls-cert
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow sending the token to another host without TLS
    #[arg(long)]
    insecure: bool,
}

impl Credentials {
    /// Connects to every server in the comma-separated `addresses`.
    pub(crate) fn connect(&self, addresses: &str, wait: Duration) -> Result<Router> {
        let servers = addresses.split(',').map(|address| self.connect_one(address.trim(), wait));
        Ok(Router::new(servers.collect::<Result<Vec<_>>>()?)?)
    }

    pub(crate) fn connect_one(&self, address: &str, wait: Duration) -> Result<Remote> {
        let mut builder = Remote::builder(address).insecure(self.insecure).wait(wait);
        if let Some(token) = token(self.token_file.as_deref(), TOKEN_VARIABLE)? {
            builder = builder.token(token);
        }
        if let Some(path) = &self.tls_ca {
            builder = builder.tls_ca(read(path)?);
        }
        if let Some(identity) = identity(self.tls_cert.as_deref(), self.tls_key.as_deref())? {
            builder = builder.identity(identity);
        }
        Ok(builder.connect()?)
    }
}

/// Reads a token from `file` if given, and otherwise from the environment `variable`. A token is never taken as a
/// command-line argument, which every user of the host could see.
pub(crate) fn token(file: Option<&Path>, variable: &str) -> Result<Option<Token>> {
    let (text, source) = match (file, std::env::var_os(variable)) {
        (Some(path), _) => (read(path)?, path.display().to_string()),
        (None, Some(text)) => (text.to_string_lossy().into(), variable.into()),
        (None, None) => return Ok(None),
    };
    Token::new(&text).map(Some).context(source)
}

pub(crate) fn identity(certificate: Option<&Path>, key: Option<&Path>) -> Result<Option<Identity>> {
    certificate
        .zip(key)
        .map(|(certificate, key)| Ok(Identity::from_pem(read(certificate)?, read(key)?)))
        .transpose()
}

/// Reads up to 1 MiB of a text file, and strips any byte-order mark.
pub(crate) fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
