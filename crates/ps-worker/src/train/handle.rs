//! Stops, joins or awaits a worker that runs on its own thread.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use parking_lot::{Condvar, Mutex};
use ps_core::{Error, WorkerId};

use super::{WorkerError, WorkerLoss};
use crate::client::Client;

type Outcome = Result<WorkerLoss, WorkerError>;

/// A handle to a running [`Worker`](crate::Worker). The handle is a [`Future`] of the worker's result, and works on any
/// executor.
///
/// Dropping the handle does not stop the worker.
#[derive(Debug)]
#[must_use = "a worker may fail; join or await it"]
pub struct WorkerHandle(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    stop: StopSignal,
    completion: Mutex<Completion>,
    finished: Condvar,
}

#[derive(Debug, Default)]
struct Completion {
    is_finished: bool,
    /// The worker's result, until a join or an await takes it.
    outcome: Option<Outcome>,
    waker: Option<Waker>,
}

impl Completion {
    fn take(&mut self) -> Outcome {
        let taken = || Err(Error::invalid("the worker's result has been awaited already").into());
        self.outcome.take().unwrap_or_else(taken)
    }
}

impl Shared {
    fn finish(&self, outcome: Outcome) {
        let completion = Completion { is_finished: true, outcome: Some(outcome), waker: None };
        let waker = std::mem::replace(&mut *self.completion.lock(), completion).waker;
        self.finished.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl WorkerHandle {
    pub(crate) fn spawn(
        worker: &WorkerId,
        run: impl FnOnce(&StopSignal) -> Outcome + Send + 'static,
    ) -> Self {
        let shared = Arc::new(Shared::default());
        let handle = Self(shared.clone());
        let work = move || shared.finish(WorkerError::catch_panic(|| run(&shared.stop)));
        if let Err(error) = ps_thread::spawn(&format!("worker {}", worker.as_str()), work) {
            handle.0.finish(Err(error.into()));
        }
        handle
    }

    /// Makes the worker leave the server now, and finish with the losses that it has recorded so far.
    ///
    /// The other workers of a shared job take over its tasks.
    pub fn stop(&self) {
        self.0.stop.request();
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.completion.lock().is_finished
    }

    /// Waits for the worker's result.
    pub fn join(self) -> Outcome {
        let mut completion = self.0.completion.lock();
        self.0.finished.wait_while(&mut completion, |completion| !completion.is_finished);
        completion.take()
    }
}

impl Future for WorkerHandle {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let mut completion = self.0.completion.lock();
        if completion.is_finished {
            return Poll::Ready(completion.take());
        }
        completion.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

/// A request to stop, which reaches a worker even while it waits for the server.
#[derive(Debug, Default)]
pub(crate) struct StopSignal {
    requested: AtomicBool,
    client: Mutex<Weak<Client>>,
}

impl StopSignal {
    /// Registers the client that a stop makes leave. Call this before first checking [`Self::is_requested`], or a stop
    /// in between would not interrupt the worker's waits.
    pub(crate) fn watch(&self, client: &Arc<Client>) {
        *self.client.lock() = Arc::downgrade(client);
    }

    /// Whether `error` is only the result of a stop: leaving the server fails the calls that the worker was waiting
    /// for.
    pub(crate) fn explains(&self, error: &WorkerError) -> bool {
        self.is_requested()
            && matches!(error, WorkerError::Server(ps_core::Error::NotMember { .. }))
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.requested.load(SeqCst)
    }

    fn request(&self) {
        self.requested.store(true, SeqCst);
        let client = self.client.lock().upgrade();
        // If leaving fails, the server is gone, which also ends the worker's wait.
        let _ = client.map(|client| client.leave());
    }
}
