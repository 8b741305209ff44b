//! `paramserve rewind`: takes a stopped group of servers back to its latest common checkpoint.

use std::path::PathBuf;

use anyhow::Result;
use ps_coordinator::storage::rewind;

use crate::output::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Rewind {
    /// The storage folder of each server, in server order
    #[arg(value_name = "DIR", required = true, num_args = 2..)]
    folders: Vec<PathBuf>,
}

pub(crate) fn run(Rewind { folders }: &Rewind) -> Result<()> {
    for (folder, checkpoint) in folders.iter().zip(rewind(folders)?) {
        print(format_args!(
            "{}: checkpoint {}, step {}",
            folder.display(),
            checkpoint.number,
            checkpoint.step
        ))?;
    }
    print("What came later now ends in .undone, and can be deleted.")
}
