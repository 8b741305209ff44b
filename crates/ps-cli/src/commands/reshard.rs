//! `paramserve reshard`.

use anyhow::Result;
use indicatif::HumanBytes;
use ps_coordinator::storage::reshard;

use super::arguments::Reshard;
use crate::output::print;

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
