//! The program that a training run is part of: where its notes go, and how it is interrupted.

use std::fmt::{self, Display};
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use ps_coordinator::ParameterServer;

use crate::output::note;

/// A cleanup action that saves or removes unfinished work, and returns a message for the user.
pub(crate) type Cleanup = Box<dyn FnOnce() -> String + Send>;

type Listener = Box<dyn Fn(String) + Send + Sync>;

/// Takes a training run's notes, and can stop the run from another thread. By default, notes go to standard error.
#[derive(Default)]
pub struct Host {
    listener: Option<Listener>,
    /// Holding this lock delays an interruption, which protects a write in progress.
    pub(crate) interruption: Mutex<Interruption>,
}

/// What an interruption has to do.
#[derive(Default)]
pub(crate) struct Interruption {
    pub(crate) cleanup: Option<Cleanup>,
    /// The server that is training.
    pub(crate) server: Weak<ParameterServer>,
    has_happened: bool,
}

impl Host {
    /// A host that passes each line of progress and each warning to `listener`, on any of the run's threads.
    pub fn new(listener: impl Fn(String) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { listener: Some(Box::new(listener)), interruption: Mutex::default() })
    }

    /// Saves a checkpoint, and makes the run fail as soon as it can. Returns a message that says how to go on.
    pub fn interrupt(&self) -> Option<String> {
        let mut interruption = self.interruption.lock();
        interruption.has_happened = true;
        let message = interruption.cleanup.take().map(|cleanup| cleanup());
        interruption.server.upgrade().inspect(|server| server.shutdown());
        message
    }

    pub(crate) fn note(&self, line: impl Display) {
        if let Some(listener) = &self.listener {
            listener(line.to_string())
        } else {
            note!("{line}")
        }
    }

    /// Whether notes go to this process's standard error, where a progress bar can be drawn.
    pub(crate) fn is_console(&self) -> bool {
        self.listener.is_none()
    }
}

impl Interruption {
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(!self.has_happened, "interrupted");
        Ok(())
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").finish_non_exhaustive()
    }
}
