//! Tracks the server's log positions, whether it has stopped or failed, and why.

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

use crossbeam_channel::Sender;
use ps_core::Error;
use ps_core::advanced::BackendError;

use super::positions::Positions;
use super::sequencing::Message;
use super::shipping::Shipping;

#[derive(Debug)]
pub(crate) struct Health {
    inbox: Sender<Message>,
    /// Set once no more requests are admitted.
    stopped: OnceLock<Error>,
    /// Set once the weights cannot be trusted, so that admitted requests fail too.
    failed: OnceLock<Error>,
    pub(crate) positions: Positions,
    pub(crate) shipping: Shipping,
}

impl Health {
    pub(crate) fn new(inbox: Sender<Message>, positions: Positions, shipping: Shipping) -> Self {
        Self { inbox, stopped: OnceLock::new(), failed: OnceLock::new(), positions, shipping }
    }

    pub(crate) fn stopped(&self) -> Option<&Error> {
        self.stopped.get()
    }

    pub(crate) fn failed(&self) -> Option<&Error> {
        self.failed.get()
    }

    pub(crate) fn stop(&self, error: Error) {
        if self.stopped.set(error.clone()).is_ok() {
            // The inbox reserves a slot for this message. If the inbox is closed, the sequencer has already exited.
            let _ = self.inbox.try_send(Message::Stop(error));
        }
    }

    /// Fails the whole server, and with it every call that has been admitted.
    pub(crate) fn fail(&self, error: Error) {
        self.stop(self.failed.get_or_init(|| error).clone());
    }

    /// Runs `work` on behalf of the thread called `name`, unless the server has failed. An error or a panic fails the
    /// whole server.
    pub(crate) fn guard(
        &self,
        name: impl std::fmt::Display,
        work: impl FnOnce() -> Result<(), BackendError>,
    ) {
        if self.failed().is_none() {
            self.watch(name, work);
        }
    }

    /// Like [`guard`](Self::guard), but runs `work` even after the server has failed. Returns whether `work` succeeded.
    pub(crate) fn watch(
        &self,
        name: impl std::fmt::Display,
        work: impl FnOnce() -> Result<(), BackendError>,
    ) -> bool {
        let error = match panic::catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => return true,
            Ok(Err(error)) => match error.downcast_ref() {
                Some(error @ Error::Device { .. }) => error.clone(),
                _ => Error::Stopped { cause: format!("{name} failed: {error}") },
            },
            Err(panic) => Error::Stopped {
                cause: format!("{name} panicked: {}", ps_core::advanced::panic_message(&*panic)),
            },
        };
        self.fail(error);
        false
    }
}
