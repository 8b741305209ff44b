//! A checkpoint and the journal, each beside the plainest way to put as many bytes on the same disk.
//!
//! It writes under `target/`, since the system's temporary folder may be in memory.

use std::fs::{self, File};
use std::io::Write;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use criterion::{BenchmarkId, SamplingMode, Throughput};
use ps_benches::{is_full_size, keys, noise, resident_mib};
use ps_coordinator::{Adagrad, ParameterServer, RowInit, Storage, TableSpec, Tensor, Version};
use ps_worker::Client;
use tempfile::TempDir;

const WIDTH: usize = 64;
const LARGE_PUSH_ROWS: usize = 16_384;

fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

fn start(storage: Option<Storage>) -> Result<Arc<ParameterServer>> {
    let builder = storage.into_iter().fold(ParameterServer::builder(), |builder, storage| {
        builder.storage(storage.interval(None).keep(1))
    });
    let server = builder.start()?;
    server.create(TableSpec::rows("rows", WIDTH, RowInit::Zeros, Adagrad::default()))?;
    Ok(server.into())
}

fn plain_write(folder: &TempDir, bytes: u64) -> Result<Duration> {
    let (path, block, start) = (folder.path().join("plain"), vec![1; 1 << 20], Instant::now());
    let mut file = File::create(&path)?;
    (0..bytes.div_ceil(1 << 20)).try_for_each(|_| file.write_all(&block))?;
    file.sync_all()?;
    let time = start.elapsed();
    fs::remove_file(path)?;
    Ok(time)
}

/// Checkpoints so many rows while another thread pushes to a few of them, or to any.
fn checkpoints(rows: u64) -> Result<()> {
    let folder = scratch()?;
    let client = Client::join(
        start(Some(Storage::new(folder.path().join("store")).journal(false)))?,
        "bench",
    )?;
    let gradient = Tensor::from(noise(1, 64 * WIDTH));
    let push = |keys: Vec<u64>| client.push_rows("rows", keys, gradient.clone(), Version::new(0));
    let push_all = || {
        (0..rows).step_by(64).try_for_each(|first| push((first..first + 64).collect()).map(drop))
    };
    push_all()?;
    let before = resident_mib()?;

    for (hot_rows, which) in
        [(1000, "1,000 of the rows"); 3].into_iter().chain([(rows, "any rows")])
    {
        let few = keys(2, hot_rows.min(1000) as usize, rows);
        let (mut pause, mut peak, mut pushes) = (Duration::ZERO, before, 0);
        // With every row changed, the checkpoint is a full one.
        push_all()?;
        let (checkpoint, time) = thread::scope(|scope| {
            let start = Instant::now();
            let client = &client;
            let writer = scope
                .spawn(move || client.checkpoint().map(|checkpoint| (checkpoint, start.elapsed())));
            while !writer.is_finished() {
                let drawn = keys(pushes, 64, hot_rows);
                let keys = if hot_rows == rows {
                    drawn
                } else {
                    drawn.into_iter().map(|index| few[index as usize]).collect()
                };
                let start = Instant::now();
                push(keys)?;
                (pause, peak, pushes) =
                    (pause.max(start.elapsed()), peak.max(resident_mib()?), pushes + 1);
                thread::sleep(Duration::from_millis(1));
            }
            anyhow::Ok(writer.join().expect("it does not panic")?)
        })?;
        ensure!(checkpoint.bytes > rows * 8 * WIDTH as u64);
        let plain = plain_write(&folder, checkpoint.bytes)?;
        println!(
            "checkpoint of {} MiB: {time:.2?}, {:.2} times a plain write of {plain:.2?}; {:.0}% more memory; \
             {pushes} pushes to {which}, the slowest in {pause:.1?}",
            checkpoint.bytes >> 20,
            time.div_duration_f64(plain),
            100.0 * (peak / before - 1.0),
        );
    }
    Ok(())
}

/// The slowest push while a checkpoint or a snapshot of so many narrow rows is taken, and for at least 2 s.
fn pauses(rows: u64) -> Result<()> {
    const NARROW: usize = 16;
    let folder = scratch()?;
    let client = Client::join(
        start(Some(Storage::new(folder.path().join("store")).journal(false)))?,
        "bench",
    )?;
    client.create(TableSpec::rows("narrow", NARROW, RowInit::Zeros, Adagrad::default()))?;
    let push = |keys: Vec<u64>| {
        let gradient = vec![1.0_f32; keys.len() * NARROW];
        client.push_rows("narrow", keys, gradient, Version::new(0)).map(drop)
    };
    (0..rows).step_by(4096).try_for_each(|first| push((first..first + 4096).collect()))?;
    let after = Duration::from_millis(if is_full_size() { 2000 } else { 10 });
    for kind in ["checkpoint", "snapshot"].repeat(3) {
        let (mut pause, mut seed, start) = (Duration::ZERO, 0, Instant::now());
        thread::scope(|scope| {
            let taker = scope.spawn(|| {
                if kind == "snapshot" {
                    client.snapshot(kind)
                } else {
                    client.checkpoint().map(drop)
                }
            });
            while !taker.is_finished() || start.elapsed() < after {
                let sent = Instant::now();
                push(keys(seed, 64, rows))?;
                (pause, seed) = (pause.max(sent.elapsed()), seed + 1);
                thread::sleep(Duration::from_millis(1));
            }
            anyhow::Ok(taker.join().expect("it does not panic")?)
        })?;
        client.snapshots()?.into_iter().try_for_each(|name| client.drop_snapshot(name))?;
        println!("{kind} of {rows} rows: the slowest push to any of them took {pause:.1?}");
    }
    Ok(())
}

/// How long `writers` take to have so many pushes of one row answered, each.
fn pushes(server: &Arc<ParameterServer>, writers: usize, each: u64) -> Result<Duration> {
    let clients = (0..writers)
        .map(|number| Client::join(server.clone(), number))
        .collect::<Result<Vec<_>, _>>()?;
    let (gradient, start) = (Tensor::from(noise(1, WIDTH)), Instant::now());
    let work = |client: &Client| {
        (0..each).try_for_each(|key| {
            client.push_rows("rows", [key % 1000], gradient.clone(), Version::new(0)).map(drop)
        })
    };
    thread::scope(|scope| {
        let threads: Vec<_> = clients.iter().map(|client| scope.spawn(|| work(client))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    Ok(start.elapsed())
}

/// How long so many pushes of [`LARGE_PUSH_ROWS`] random rows take, one after another.
fn large_pushes(server: &Arc<ParameterServer>, count: u64) -> Result<Duration> {
    let client = Client::join(server.clone(), "large")?;
    let (gradient, mut time) = (Tensor::from(noise(1, LARGE_PUSH_ROWS * WIDTH)), Duration::ZERO);
    for push in 0..count {
        let (keys, start) = (keys(push % 16, LARGE_PUSH_ROWS, 1 << 22), Instant::now());
        client.push_rows("rows", keys, gradient.clone(), Version::new(0))?;
        time += start.elapsed();
    }
    Ok(time)
}

fn main() -> Result<()> {
    let mut criterion = ps_benches::criterion();
    let (folder, mut group) = (scratch()?, criterion.benchmark_group("journal"));
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(1));
    let mut file = File::create(folder.path().join("bare"))?;
    group.bench_function("bare append and sync", |bencher| {
        bencher.iter(|| {
            file.write_all(&[1; 600]).and_then(|()| file.sync_data()).expect("the disk works")
        });
    });
    let large = vec![1; LARGE_PUSH_ROWS * (4 * WIDTH + 8)];
    group.bench_function("bare append and sync of a large push", |bencher| {
        bencher.iter(|| {
            file.write_all(&large).and_then(|()| file.sync_data()).expect("the disk works")
        });
    });
    file.set_len(0)?;
    for (name, storage) in [("on", Some(Storage::new(folder.path().join("store")))), ("off", None)]
    {
        let server = start(storage)?;
        for writers in [1, 8, 64] {
            group.throughput(Throughput::Elements(writers as u64));
            group.bench_function(BenchmarkId::new(name, format!("{writers} writers")), |bencher| {
                bencher.iter_custom(|each| {
                    pushes(&server, writers, each).expect("the pushes are valid")
                });
            });
        }
        group.throughput(Throughput::Elements(1));
        group.bench_function(BenchmarkId::new(name, "a large push"), |bencher| {
            bencher
                .iter_custom(|count| large_pushes(&server, count).expect("the pushes are valid"));
        });
    }
    group.finish();
    criterion.final_summary();
    pauses(if is_full_size() { 10_000_000 } else { 1 << 12 })?;
    checkpoints(if is_full_size() { 1 << 21 } else { 1 << 12 })
}
