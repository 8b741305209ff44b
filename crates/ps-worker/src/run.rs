//! Starts a worker: joins the server, and runs the training loop that the server's consistency mode needs.

use std::sync::Arc;

use ps_core::{Consistency, Error};

use crate::client::Client;
use crate::federated::Participant;
use crate::model::Model;
use crate::train::{StopSignal, Training, Worker, WorkerError, WorkerHandle, WorkerLoss};

impl<M: Model> Worker<M> {
    /// Joins the server, trains on this thread until training ends, and leaves.
    pub fn run(self) -> Result<WorkerLoss, WorkerError> {
        self.run_until(&StopSignal::default())
    }

    /// Like [`run`](Self::run), but on a new thread.
    pub fn spawn(self) -> WorkerHandle {
        WorkerHandle::spawn(&self.config.worker_id.clone(), |stop| self.run_until(stop))
    }

    fn run_until(self, stop: &StopSignal) -> Result<WorkerLoss, WorkerError> {
        let is_shared = self.config.job.is_some();
        if self.supervisor.is_some() && !is_shared {
            return Err(Error::invalid(
                "a supervisor reviews a shared job; name one in the worker's config",
            )
            .into());
        }
        let builder = Client::builder(self.connection.clone()).timeout(self.config.timeout);
        // Check the settings as a reader first, since a sync server counts every join as one of its workers.
        self.config.check(builder.clone().reader()?.consistency())?;
        let client =
            Arc::new(builder.compression(self.config.compression).join(&self.config.worker_id)?);
        stop.watch(&client);

        let outcome = WorkerError::catch_panic(|| match client.consistency() {
            Consistency::Rounds(rounds) => Participant::new(self, &client, &rounds).run(stop),
            _ => Training::new(self, &client).run(stop),
        });
        if let (Err(error), true) = (&outcome, is_shared) {
            // Tell the job's other workers. The server refuses if this worker is not a member of the job.
            let _ = client.stop_job(error.to_string());
        }
        outcome
    }
}
