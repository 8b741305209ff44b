//! `paramserve promote`: makes a standby the primary.

use std::time::Duration;

use anyhow::{Result, bail};
use ps_worker::{Client, ServerRole};

use crate::flags::{Credentials, WrongUsage};
use crate::output::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Promote {
    /// The standby's address
    #[arg(value_name = "HOST:PORT")]
    server: String,
    /// Promote a replica that may lack acknowledged changes. On a primary, go on without the standbys that are silent
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    credentials: Credentials,
}

pub(crate) fn run(Promote { server, force, credentials }: &Promote) -> Result<()> {
    if server.contains([',', '|']) {
        bail!(WrongUsage("name the one server to promote".into()));
    }
    let client =
        Client::builder(credentials.connect_one(server, Duration::ZERO)?).guest("operator")?;
    let before = client.stats()?.replication.unwrap_or_default().role;
    let (stats, is) =
        (client.promote(*force)?, if before == ServerRole::Primary { "was already" } else { "is" });
    let term = stats.replication.map_or(0, |replication| replication.term);
    print(format_args!("{server} {is} the primary, in term {term}, at step {}", stats.version))
}
