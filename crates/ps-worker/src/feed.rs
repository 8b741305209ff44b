//! Where a worker's tasks come from.

use std::sync::Arc;

use ps_core::{Assignment, Result, Task};

use crate::Client;

#[derive(Debug)]
pub(crate) enum Feed {
    /// Every batch of every epoch, in order.
    Own { next: u64, per_epoch: u64, epochs: u64 },
    /// Whatever the server's ledger hands out.
    Ledger,
}

impl Feed {
    pub(crate) fn is_ledger(&self) -> bool {
        matches!(self, Self::Ledger)
    }

    pub(crate) fn next(&mut self, client: &Client, wait: bool) -> Result<Assignment> {
        match self {
            Self::Ledger if wait => client.lease(),
            Self::Ledger => client.try_lease(),
            Self::Own { next, per_epoch, epochs } => {
                let state = Arc::default();
                let Some(stage) = next.checked_div(*per_epoch).filter(|stage| stage < epochs)
                else {
                    return Ok(Assignment::Finished { state });
                };
                let task = Task { stage, index: *next % *per_epoch };
                *next += 1;
                Ok(Assignment::Train { task, state })
            }
        }
    }
}
