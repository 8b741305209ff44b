//! Lets a Python object be a server's arbiter, which is how a Ray actor stores who leads.

use std::fmt::Display;
use std::time::Duration;

use ps_coordinator::advanced::{Arbiter, Candidate, Poll, Roles};
use ps_coordinator::{Error, Result};
use pyo3::prelude::*;

/// An object with the methods `poll` and `swap`, which take and return JSON, and the attribute `lease`.
#[derive(FromPyObject)]
pub(crate) struct PythonArbiter {
    poll: Py<PyAny>,
    swap: Py<PyAny>,
    lease: Duration,
}

fn unreachable(cause: impl Display) -> Error {
    Error::Unreachable { address: "the arbiter".into(), cause: format!("{cause}") }
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}

fn in_python<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    let outcome = Python::try_attach(|py| work(py).map_err(unreachable));
    outcome.unwrap_or_else(|| Err(unreachable("Python is shutting down")))
}

impl Arbiter for PythonArbiter {
    fn poll(&self, me: Option<&Candidate>) -> Result<Poll> {
        let text: String = in_python(|py| self.poll.call1(py, (to_json(&me),))?.extract(py))?;
        serde_json::from_str(&text).map_err(unreachable)
    }

    fn swap(&self, revision: u64, roles: &Roles) -> Result<bool> {
        in_python(|py| self.swap.call1(py, (revision, to_json(roles)))?.extract(py))
    }

    fn lease(&self) -> Duration {
        self.lease
    }
}
