#![doc = include_str!("../README.md")]

mod scoped;

use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use ps_core::{Error, Result};

pub use self::scoped::ScopedThreads;

/// Runs `work` on a new thread named `ps-{name}`.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    named(name).spawn(work).map_err(Error::system("start a thread"))
}

/// Like [`spawn`], for a thread that ends with `scope` and so may borrow from the caller.
pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    named(name).spawn_scoped(scope, work).map_err(Error::system("start a thread"))
}

#[expect(clippy::disallowed_methods, reason = "this is the one place that builds threads")]
fn named(name: &str) -> Builder {
    // A name may come from a user, and the builder panics on a NUL.
    Builder::new().name(format!("ps-{}", name.escape_debug()))
}
