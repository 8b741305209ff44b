//! `paramserve._native`: the low-level bindings on which the Python package builds its API.
//!
//! Options arrive as JSON and values as NumPy arrays. The Python package validates and converts user input, and
//! `_native.pyi` declares the types.

mod arbiter;
mod arrays;
mod bags;
mod buffers;
mod checksums;
mod client;
mod error;
mod kge;
mod link;
mod owned;
mod server;
mod ticket;
mod waiting;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use ps_coordinator::{AveragingStrategy, NodeUpdate, Optimizer, ScopedThreads, storage};
use pyo3::prelude::*;

use crate::arrays::{Input, Output};
use crate::error::{Result, from_json};
use crate::waiting::on_thread;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        average, bags::BagBatch, bags::Collection, bags::DistinctIds, bags::distinct,
        bags::hash_ids, buffers::buffer, check_optimizer, checksums::checksums, client::Client,
        kge::KgeModel, kge::KgeRun, link::Link, moments, reshard, run, self_signed, server::Server,
        tensor_names, ticket::Ticket,
    };

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name for it")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}

#[pyfunction]
fn run(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| ps_cli::run(arguments))
}

#[pyfunction]
fn average(py: Python<'_>, models: Vec<(Vec<Input>, f64)>, strategy: &str) -> Result<Vec<Output>> {
    let strategy: AveragingStrategy = from_json(strategy)?;
    let model = |(node, (tensors, weight)): (usize, (Vec<Input>, f64))| {
        NodeUpdate::new(node, tensors).weight(weight)
    };
    let models: Vec<_> = models.into_iter().enumerate().map(model).collect();
    let merged = py.detach(move || strategy.merge(&models, &ScopedThreads::default()))?;
    Ok(merged.into_iter().map(Output).collect())
}

#[pyfunction]
fn check_optimizer(optimizer: &str) -> Result<()> {
    Ok(from_json::<Optimizer>(optimizer)?.check()?)
}

/// Returns the names of the arrays in an optimizer's state.
#[pyfunction]
fn moments(optimizer: &str) -> Result<Vec<&'static str>> {
    Ok(from_json::<Optimizer>(optimizer)?.moments().into())
}

#[pyfunction]
fn tensor_names(path: PathBuf) -> Result<Vec<String>> {
    Ok(ps_worker::Client::tensor_names(path)?)
}

#[pyfunction]
fn reshard(py: Python<'_>, sources: Vec<PathBuf>, targets: Vec<PathBuf>) -> Result<()> {
    on_thread(py, move || storage::reshard(&sources, &targets).map(drop))
}

/// Returns a new self-signed certificate for `name` and its private key, both in PEM.
#[pyfunction]
fn self_signed(name: String) -> Result<(String, String)> {
    let make = || {
        let (key, mut fields) =
            (rcgen::KeyPair::generate()?, rcgen::CertificateParams::new([name.clone()])?);
        // A server that trusts many such certificates looks each up by its subject name.
        fields.distinguished_name.push(rcgen::DnType::CommonName, name);
        Ok::<_, rcgen::Error>((fields.self_signed(&key)?.pem(), key.serialize_pem()))
    };
    make().map_err(error::invalid)
}

fn seconds(seconds: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|_| {
        error::invalid(format_args!("expected a finite number of seconds from 0 up, got {seconds}"))
    })
}
