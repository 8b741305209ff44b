//! `paramserve reshard`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;
use ps_coordinator::storage::reshard;

use crate::output::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Reshard {
    /// For each old server in order, its folder or one of its checkpoints
    #[arg(value_name = "PATH", required = true)]
    from: Vec<PathBuf>,
    /// For each new server in order, a new folder to start it on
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
