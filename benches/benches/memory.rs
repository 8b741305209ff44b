//! The process's resident memory under a flood of pushes, and for each stored row.
//!
//! `cargo bench` runs it at full size, and `cargo test` at a tenth. It fails if memory is not flat,
//! or if rows take more than 1.3 times their data.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, Result, ensure};
use ps_benches::{is_full_size, noise, resident_mib};
use ps_coordinator::{
    Adagrad, Adam, Limits, ParameterServer, Push, RowInit, TableSpec, Tensor, Version, seed,
};
use ps_worker::Client;

fn rows(count: u64) -> Result<()> {
    const WIDTH: usize = 16;
    const BATCH: u64 = 10_000;
    let before = resident_mib()?;
    let client = Client::join(ParameterServer::builder().start()?, "bench")?;
    let version =
        client.create(TableSpec::rows("rows", WIDTH, RowInit::Zeros, Adagrad::default()))?;
    let gradient = Tensor::from(noise(1, BATCH as usize * WIDTH));
    for first in (0..count).step_by(BATCH as usize) {
        let keys: Vec<_> = (first..first + BATCH).map(|number| seed::derive(0, number)).collect();
        client.push_rows("rows", keys, gradient.clone(), &version)?;
    }
    ensure!(client.stats()?.tables[0].rows == count);

    let (taken, data) = (
        resident_mib()? - before,
        (count * (8 + 2 * 4 * WIDTH as u64)) as f64 / f64::from(1 << 20),
    );
    println!(
        "{count} rows of {WIDTH} with Adagrad: {taken:.0} MiB, {:.2} times their keys, weights and state",
        taken / data
    );
    ensure!(taken <= 1.3 * data);
    Ok(())
}

/// Each worker sends a fresh 1 MiB gradient as soon as there is room, and never waits for an answer.
fn flood(pushes_each: u64) -> Result<()> {
    const WORKERS: u64 = 64;
    const LEN: usize = 1 << 18;
    let server = Arc::new(ParameterServer::builder().start()?);
    server.create(TableSpec::dense("w", noise(1, LEN), Adam::default()))?;
    let (before, sent) = (resident_mib()?, AtomicU64::new(0));

    let work = |worker: u64| -> Result<Vec<(u64, f64)>> {
        let client = Client::join(server.clone(), worker as usize)?;
        let (mut samples, mut last) = (Vec::new(), None);
        for _ in 0..pushes_each {
            let update = client.update("w", vec![0.5_f32; LEN], Version::new(0));
            last = Some(client.start_push(Push::new(update.step, [update])));
            samples.push((sent.fetch_add(1, Relaxed), resident_mib()? - before));
        }
        last.context("no push was sent")?.wait()?;
        Ok(samples)
    };
    let samples = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..WORKERS).map(|worker| scope.spawn(move || work(worker))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect::<Result<Vec<_>>>()
    })?
    .concat();
    let total = WORKERS * pushes_each;
    ensure!(server.stats()?.gradients_applied == total);

    let peak = |quarter| {
        samples
            .iter()
            .filter(|(number, _)| 4 * number / total == quarter)
            .map(|(_, mib)| *mib)
            .fold(0.0, f64::max)
    };
    let peaks = [0, 1, 2, 3].map(peak);
    println!(
        "{WORKERS} workers push {total} MiB; the peak in each quarter of the run: {peaks:.0?} MiB"
    );
    // The queue and one gradient in each worker's hands, and as much again for the allocator's slack.
    let bound = 2 * ((Limits::default().queue_bytes >> 20) + WORKERS);
    ensure!(peaks.iter().all(|&peak| peak <= bound as f64));
    Ok(())
}

fn main() -> Result<()> {
    let scale = if is_full_size() { 10 } else { 1 };
    rows(scale * 1_000_000)?;
    flood(scale * 50)
}
