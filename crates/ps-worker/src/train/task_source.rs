//! Supplies a worker's tasks, from its own samples or from a shared job. A task whose push is refused is handed out
//! again, so each batch is applied exactly once.

use std::collections::BTreeSet;
use std::sync::Arc;

use ps_core::{Assignment, Result, Task};

use crate::client::Client;

#[derive(Debug)]
pub(crate) enum TaskSource {
    /// Every batch of every epoch, in order.
    Own(OwnTasks),
    /// The tasks that the server's ledger leases to this worker from a shared job.
    Ledger,
}

#[derive(Debug, Default)]
pub(crate) struct OwnTasks {
    per_epoch: u64,
    epochs: u64,
    /// How many distinct tasks have been handed out.
    drawn: u64,
    /// The tasks that have been handed out, and neither applied nor refused yet.
    in_flight: BTreeSet<Task>,
    /// The tasks to hand out again, before any new task.
    retry: BTreeSet<Task>,
}

impl TaskSource {
    pub(crate) fn own(per_epoch: u64, epochs: u64) -> Self {
        Self::Own(OwnTasks { per_epoch, epochs, ..OwnTasks::default() })
    }

    pub(crate) fn is_ledger(&self) -> bool {
        matches!(self, Self::Ledger)
    }

    pub(crate) fn next(&mut self, client: &Client, wait: bool) -> Result<Assignment> {
        match self {
            Self::Ledger if wait => client.lease(),
            Self::Ledger => client.try_lease(),
            Self::Own(tasks) => Ok(tasks.next()),
        }
    }

    /// Records the answer to the push of `task`. For a shared job, the server's ledger does that.
    pub(crate) fn settle(&mut self, task: Task, was_applied: bool) {
        if let Self::Own(tasks) = self
            && tasks.in_flight.remove(&task)
            && !was_applied
        {
            tasks.retry.insert(task);
        }
    }

    /// Requeues every task in flight, after an eviction has made the worker drop them.
    pub(crate) fn requeue_all(&mut self) {
        if let Self::Own(tasks) = self {
            tasks.retry.append(&mut tasks.in_flight);
        }
    }
}

impl OwnTasks {
    fn next(&mut self) -> Assignment {
        let state = Arc::default();
        match self.retry.pop_first().or_else(|| self.draw()) {
            Some(task) => {
                self.in_flight.insert(task);
                Assignment::Train { task, state }
            }
            None if self.in_flight.is_empty() => Assignment::Finished { state },
            None => Assignment::Idle,
        }
    }

    fn draw(&mut self) -> Option<Task> {
        let stage = self.drawn.checked_div(self.per_epoch).filter(|&stage| stage < self.epochs)?;
        let index = self.drawn % self.per_epoch;
        self.drawn += 1;
        Some(Task { stage, index })
    }
}
