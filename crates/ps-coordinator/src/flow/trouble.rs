//! Reports what goes wrong where no request can carry the error.

use ps_core::advanced::BackendError;
use ps_core::{Error, Result};

/// Makes sure that someone hears of trouble that no caller is waiting for.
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

/// A backend's failure while the server starts.
pub(crate) fn backend_error(error: BackendError) -> Error {
    error.downcast().map_or_else(cannot_start, |error| *error)
}

pub(crate) fn cannot_start(error: impl std::fmt::Display) -> Error {
    Error::system("start the server")(error)
}

pub(crate) fn random() -> Result<u64> {
    getrandom::u64().map_err(cannot_start)
}
