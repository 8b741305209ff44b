//! Guards values that own threads against use in a forked process, where those threads do not exist.

use std::sync::Arc;
use std::{mem, process};

use parking_lot::Mutex;
use pyo3::Python;

use crate::error::{Result, invalid};

/// A closable value that only the process that created it can use.
pub(crate) struct ProcessOwned<T> {
    what: &'static str,
    process: u32,
    value: Mutex<Option<Arc<T>>>,
}

impl<T: Send + Sync> ProcessOwned<T> {
    pub(crate) fn new(what: &'static str, value: T) -> Self {
        Self { what, process: process::id(), value: Some(Arc::new(value)).into() }
    }

    pub(crate) fn get(&self) -> Result<Arc<T>> {
        let what = self.what;
        // Check the process before locking: if another thread held the lock at the fork, it is never released.
        if self.process != process::id() {
            return Err(invalid(format_args!(
                "this {what} belongs to the process that forked this one; use it there, or start processes with 'spawn' and connect in each"
            )));
        }
        self.value.lock().clone().ok_or_else(|| invalid(format_args!("this {what} is closed")))
    }

    /// Takes the value, leaving the handle closed. Returns `None` in a forked process.
    pub(crate) fn take(&self) -> Option<Arc<T>> {
        (self.process == process::id()).then(|| self.value.lock().take()).flatten()
    }

    pub(crate) fn close(&self, py: Python<'_>) {
        let value = self.take();
        py.detach(|| drop(value));
    }
}

impl<T> Drop for ProcessOwned<T> {
    fn drop(&mut self) {
        // In a forked process, dropping the value would join threads that do not exist and write to the parent's
        // sockets.
        if self.process != process::id() {
            mem::forget(self.value.get_mut().take());
        }
    }
}
