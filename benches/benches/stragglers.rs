//! Pushes applied a second in each mode, when one of four workers is five times slower.
//!
//! Computing is a sleep, so this measures only who waits for whom. `death` is the longest that a
//! worker waits for one step when another goes silent, with a lease of 100 ms.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use criterion::{SamplingMode, Throughput};
use ps_coordinator::{
    Call, Caller, ClientId, Connection, Consistency, Error, ParameterServer, Request, Sgd,
    TableSpec,
};
use ps_worker::Client;

const COMPUTE_MILLISECONDS: [u64; 4] = [4, 4, 4, 20];
const PUSHES: u64 = 200;

/// How long the workers take to have `PUSHES` pushes applied.
fn run(consistency: Consistency) -> Result<Duration> {
    let server = Arc::new(ParameterServer::builder().consistency(consistency).start()?);
    server.create(TableSpec::dense("w", vec![0.0_f32; 256], Sgd::default()))?;
    let clients =
        (0..4).map(|number| Client::join(server.clone(), number)).collect::<Result<Vec<_>, _>>()?;

    let start = Instant::now();
    let work = |client: Client, milliseconds| -> Result<Duration> {
        while server.stats()?.gradients_applied < PUSHES {
            let weights = client.pull("w")?;
            thread::sleep(Duration::from_millis(milliseconds));
            match client.push("w", weights.values, weights.version) {
                Ok(_) | Err(Error::WrongStep { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(start.elapsed())
    };
    let ends = thread::scope(|scope| {
        let workers = clients
            .into_iter()
            .zip(COMPUTE_MILLISECONDS)
            .map(|(client, time)| scope.spawn(move || work(client, time)));
        workers
            .collect::<Vec<_>>()
            .into_iter()
            .map(|worker| worker.join().unwrap())
            .collect::<Result<Vec<_>>>()
    })?;
    Ok(ends.into_iter().min().unwrap_or_default())
}

fn longest_step_after_a_death(consistency: Consistency) -> Result<Duration> {
    let builder =
        ParameterServer::builder().consistency(consistency).lease(Duration::from_millis(100));
    let server = Arc::new(builder.start()?);
    server.create(TableSpec::dense("w", vec![0.0_f32; 256], Sgd::default()))?;
    let client = Client::join(server.clone(), "survivor")?;
    let (caller, request) =
        (Caller::member("dead", ClientId(0)), Request::Join { next_sequence: 0 });
    server.submit(Call::new(caller, request, Duration::from_secs(1)), Box::new(drop));

    let mut longest = Duration::ZERO;
    for _ in 0..10 {
        let (start, weights) = (Instant::now(), client.pull("w")?);
        client.push("w", weights.values, weights.version)?;
        longest = longest.max(start.elapsed());
    }
    Ok(longest)
}

fn main() {
    let mut criterion = ps_benches::criterion();
    let mut group = criterion.benchmark_group("stragglers");
    group.throughput(Throughput::Elements(PUSHES)).sampling_mode(SamplingMode::Flat);
    for mode in [
        Consistency::sync(4),
        Consistency::quorum(4, 3, Duration::ZERO),
        Consistency::Bounded(4),
        Consistency::Async,
    ] {
        group.bench_function(mode.to_string(), |bencher| {
            bencher.iter_custom(|runs| (0..runs).map(|_| run(mode).unwrap()).sum())
        });
    }
    group.finish();
    for mode in [Consistency::sync(2), Consistency::Bounded(4)] {
        criterion.bench_function(&format!("death/{mode}"), |bencher| {
            bencher.iter_custom(|runs| {
                (0..runs).map(|_| longest_step_after_a_death(mode).unwrap()).sum()
            });
        });
    }
    criterion.final_summary();
}
