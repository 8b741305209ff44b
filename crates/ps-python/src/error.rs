//! Converts Rust errors to the Python package's exceptions.

use std::fmt::Display;

use ps_worker::Error;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    Native(Error),
    Python(PyErr),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Native(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Python(error) => error,
            Failure::Native(error) => Python::attach(|py| {
                let details = serde_json::to_string(&error).unwrap_or("\"unknown\"".into());
                let arguments = (error.to_string(), details);
                let exception = py
                    .import("paramserve._base.errors")
                    .and_then(|module| module.call_method1("from_native", arguments));
                exception.map_or_else(|error| error, Self::from_value)
            }),
        }
    }
}

pub(crate) fn invalid(problem: impl Display) -> Failure {
    Error::invalid(problem.to_string()).into()
}

pub(crate) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    // Drop the line and column, which refer to generated JSON that the user never saw.
    serde_json::from_str(text)
        .map_err(|error| invalid(error.to_string().split(" at line ").next().unwrap_or_default()))
}
