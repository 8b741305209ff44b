//! Reports errors that belong to no request: failures at startup, and warnings from background threads.

use ps_core::advanced::{BackendError, GroupKey};
use ps_core::{Error, Result};

/// Logs a warning through `tracing`, or to standard error if no subscriber is installed.
pub(crate) fn warn(message: impl std::fmt::Display) {
    if tracing::dispatcher::get_default(tracing::Dispatch::is::<tracing::subscriber::NoSubscriber>)
    {
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("warning: {message}\n").as_bytes(),
        );
    } else {
        tracing::warn!("{message}");
    }
}

/// Converts the error of a backend that failed while the server was starting.
pub(crate) fn backend_error(error: BackendError) -> Error {
    error.downcast().map_or_else(cannot_start, |error| *error)
}

pub(crate) fn cannot_start(error: impl std::fmt::Display) -> Error {
    Error::system("start the server")(error)
}

pub(crate) fn random() -> Result<u64> {
    getrandom::u64().map_err(cannot_start)
}

pub(crate) fn random_key() -> Result<GroupKey> {
    Ok(GroupKey([random()?, random()?, random()?, random()?]))
}
