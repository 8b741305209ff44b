//! Trains knowledge-graph models and asks them, through the code of the command line.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crossbeam_channel::{Receiver, bounded, select};
use ps_cli::advanced::{self, Host};
use ps_worker::Error;
use pyo3::prelude::*;

use crate::error::{Failure, Result, invalid};
use crate::waiting::{on_thread, until_some};

/// Lines of progress beyond these are dropped, if Python does not take them.
const WAITING_LINES: usize = 4096;

/// A training run on a thread of its own.
#[pyclass(frozen, module = "paramserve._native")]
#[derive(Debug)]
pub(crate) struct KgeRun {
    host: Arc<Host>,
    lines: Receiver<String>,
    result: Receiver<anyhow::Result<serde_json::Value>>,
}

#[pymethods]
impl KgeRun {
    #[new]
    fn new(words: Vec<String>) -> Result<Self> {
        let ((line_sender, lines), (sender, result)) = (bounded(WAITING_LINES), bounded(1));
        let host = Host::new(move |line| drop(line_sender.try_send(line)));
        let own = host.clone();
        ps_thread::spawn("train", move || drop(sender.send(advanced::train(words, &own))))?;
        Ok(Self { host, lines, result })
    }

    /// Passes each line of progress to `report` until the run ends, and returns its results as JSON.
    fn wait(&self, py: Python<'_>, report: &Bound<'_, PyAny>) -> Result<String> {
        loop {
            let next = until_some(py, |time| {
                select! {
                    recv(self.lines) -> line => line.ok().map(Ok),
                    recv(self.result) -> result => Some(Err(result)),
                    default(time) => None,
                }
            })?;
            py.check_signals()?;
            match next {
                Ok(line) => drop(report.call1((line,))?),
                Err(result) => {
                    self.lines.try_iter().try_for_each(|line| report.call1((line,)).map(drop))?;
                    let result = result.map_err(|_| Error::unknown("training has panicked"))?;
                    return Ok(result.map_err(|error| failure(&error))?.to_string());
                }
            }
        }
    }

    /// Saves a checkpoint, and waits until the run has let go of its folder. Returns what became of the run.
    fn interrupt(&self, py: Python<'_>) -> Result<Option<String>> {
        let (host, result) = (self.host.clone(), self.result.clone());
        on_thread(py, move || {
            let message = host.interrupt();
            drop(result.recv());
            Ok(message)
        })
    }
}

/// A loaded model folder.
#[pyclass(frozen, module = "paramserve._native")]
#[derive(Debug)]
pub(crate) struct KgeModel(Arc<advanced::Model>);

#[pymethods]
impl KgeModel {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf) -> Result<Self> {
        let model = on_thread(py, move || Ok(advanced::Model::load(&folder)))?;
        Ok(Self(Arc::new(model.map_err(|error| failure(&error))?)))
    }

    fn probabilities(&self) -> String {
        self.0.probabilities().to_string()
    }

    /// Returns the command's results as JSON, and its notes.
    fn ask(
        &self,
        py: Python<'_>,
        command: String,
        words: Vec<String>,
    ) -> Result<(String, Vec<String>)> {
        let model = self.0.clone();
        let answer = move || {
            Ok(model.ask(&command, words).map(|(results, notes)| (results.to_string(), notes)))
        };
        on_thread(py, answer)?.map_err(|error| failure(&error))
    }
}

fn failure(error: &anyhow::Error) -> Failure {
    let message = format!("{error:#}");
    match (error.downcast_ref(), error.downcast_ref::<io::Error>()) {
        (Some(ps_kge::Error::Io { cause, .. }), _) | (_, Some(cause)) => {
            PyErr::from(io::Error::new(cause.kind(), message)).into()
        }
        _ => invalid(message),
    }
}
