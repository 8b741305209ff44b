//! `paramserve reshard`: redistributes stored state over a different number of servers.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;
use ps_coordinator::storage::reshard;

use crate::output::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Reshard {
    /// The storage folder, or a checkpoint, of each old server, in server order
    #[arg(value_name = "PATH", required = true)]
    from: Vec<PathBuf>,
    /// A new storage folder for each new server, in server order
    #[arg(long, value_name = "DIR", required = true, num_args = 1..)]
    to: Vec<PathBuf>,
}

pub(crate) fn run(Reshard { from, to }: &Reshard) -> Result<()> {
    for (number, (folder, checkpoint)) in (1..).zip(to.iter().zip(reshard(from, to)?)) {
        let (count, folder, size) = (to.len(), folder.display(), HumanBytes(checkpoint.bytes));
        print(format_args!(
            "server {number} of {count}: {folder}, step {}, {size}",
            checkpoint.step
        ))?;
    }
    Ok(())
}
