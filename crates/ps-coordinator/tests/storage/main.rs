//! Checkpoints and the journal, through crashes, power cuts, full disks and damage.

mod bytes;
mod chains;
mod checkpoints;
mod damage;
mod failures;
mod fixture;
mod growth;
mod history;
mod kill;
mod memory_disk;
mod replicas;
mod spill;
mod weights;

use std::sync::Arc;

use ps_coordinator::*;
use ps_worker::Client;

use crate::memory_disk::MemoryDisk;

/// Checkpoints come only on request, and at the end.
fn storage(disk: &MemoryDisk) -> Storage {
    // Thousands of warnings would otherwise go straight to standard error.
    let _ = tracing_subscriber::fmt().with_test_writer().try_init();
    Storage::new("/store").disk(Arc::new(disk.clone())).journal(false).interval(None).keep(2)
}

fn start(storage: Storage, shards: usize) -> Result<Arc<ParameterServer>> {
    start_within(u64::MAX, storage, shards)
}

fn start_within(memory: u64, storage: Storage, shards: usize) -> Result<Arc<ParameterServer>> {
    // The default queues take longer to allocate than these tests take to run.
    let limits = Limits::default().workers(8).held_pulls(8).queue_requests(32).memory_bytes(memory);
    ParameterServer::builder().shards(shards).limits(limits).storage(storage).start().map(Arc::new)
}

fn guest(server: &Arc<ParameterServer>) -> Client {
    Client::builder(server.clone()).guest("guest").unwrap()
}

/// Every row table's keys, weights and optimizer state.
fn rows_of(client: &Client) -> Vec<(TableName, Vec<u64>, Tensor, Vec<Tensor>)> {
    let mut names: Vec<_> =
        client.stats().unwrap().tables.into_iter().map(|table| table.name).collect();
    names.sort();
    let states = client.states(names).unwrap().into_iter();
    states.map(|one| (one.table.name, one.state.keys, one.weights, one.state.moments)).collect()
}

/// Pushes a gradient that depends only on `seed`.
fn push_noise(
    client: &Client,
    table: &str,
    width: usize,
    keys: Vec<u64>,
    seed: u64,
) -> Result<Version> {
    let version = client.pull_rows(table, [])?.version;
    let gradient = history::noise(seed, keys.len() * width);
    client.push_rows(table, keys, gradient, version)
}

/// Makes one call, with no client to number or resend it.
fn call(server: &ParameterServer, caller: &Caller, request: Request) -> Result<Response> {
    let (sender, answer) = std::sync::mpsc::channel();
    let call = Call::new(caller.clone(), request, std::time::Duration::from_mins(1));
    server.submit(call, Box::new(move |result| drop(sender.send(result))));
    answer.recv().unwrap()
}
