//! Whole requests through a server in this process: validation, the sequencer and the shards.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use criterion::{BenchmarkId, Criterion, Throughput};
use crossbeam_channel::bounded;
use ps_benches::noise;
use ps_coordinator::{Adam, Consistency, ParameterServer, Read, TableSpec, Tensor};
use ps_worker::Client;

fn client() -> Result<Client> {
    Ok(Client::join(ParameterServer::builder().start()?, "bench")?)
}

fn dense(criterion: &mut Criterion) -> Result<()> {
    let mut group = criterion.benchmark_group("dense adam");
    for power in [8, 20, 24] {
        let (len, size) = (1 << power, format!("2^{power}"));
        let client = client()?;
        let version = client.create(TableSpec::dense("w", noise(1, len), Adam::default()))?;
        let gradient = Tensor::from(noise(2, len));
        let mut weights = Some(client.pull("w")?);
        group.throughput(Throughput::Elements(len as u64));

        group.bench_function(BenchmarkId::new("push", &size), |bencher| {
            bencher.iter(|| client.push("w", gradient.clone(), &version).unwrap());
        });
        group.bench_function(BenchmarkId::new("pull", &size), |bencher| {
            bencher.iter(|| {
                weights = weights
                    .take()
                    .map(|old| client.read(Read::dense("w").reusing(old.values)).unwrap())
            });
        });
        group.bench_function(BenchmarkId::new("push_pull", &size), |bencher| {
            bencher.iter(|| {
                weights =
                    weights.take().map(|old| client.push_pull("w", gradient.clone(), old).unwrap())
            });
        });
    }
    Ok(())
}

/// The least that a request costs: an empty message through two other threads and back.
fn relay(criterion: &mut Criterion) {
    let [(start, first), (to_second, second), (to_end, end)] = [(); 3].map(|()| bounded(1));
    thread::scope(|scope| {
        scope.spawn(move || first.iter().try_for_each(|()| to_second.send(())));
        scope.spawn(move || second.iter().try_for_each(|()| to_end.send(())));
        criterion
            .benchmark_group("relay")
            .throughput(Throughput::Elements(1))
            .bench_function("two threads", |bencher| {
                bencher.iter(|| (start.send(()).unwrap(), end.recv().unwrap()))
            });
        drop(start);
    });
}

/// Each worker, on a thread of its own, makes one `push_pull` of 2^16 values for each iteration.
fn crowd(criterion: &mut Criterion) -> Result<()> {
    const LEN: usize = 1 << 16;
    let (mut group, gradient) = (criterion.benchmark_group("crowd"), Tensor::from(noise(1, LEN)));
    for (workers, shards) in [(1, 1), (1, 2), (2, 2), (8, 1), (8, 2), (8, 4)] {
        let modes = [
            ("async", Consistency::Async),
            ("bounded", Consistency::Bounded(2)),
            ("sync", Consistency::sync(workers)),
        ];
        for (mode, consistency) in modes {
            let server = Arc::new(
                ParameterServer::builder().shards(shards).consistency(consistency).start()?,
            );
            server.create(TableSpec::dense("w", gradient.clone(), Adam::default()))?;
            let clients = (0..workers).map(|name| Client::join(server.clone(), name));
            let clients = clients.collect::<Result<Vec<_>, _>>()?;
            let work = |client: &Client, steps| {
                (0..steps).try_fold(client.pull("w")?, |old, _| {
                    client.push_pull("w", gradient.clone(), old)
                })
            };
            let id = BenchmarkId::new(mode, format!("{workers} workers, {shards} shards"));
            group.throughput(Throughput::Elements((workers * LEN) as u64)).bench_function(
                id,
                |bencher| {
                    bencher.iter_custom(|steps| {
                        let start = Instant::now();
                        thread::scope(|scope| {
                            for client in &clients {
                                scope.spawn(move || work(client, steps).unwrap());
                            }
                        });
                        start.elapsed()
                    });
                },
            );
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut criterion = ps_benches::criterion();
    dense(&mut criterion)?;
    relay(&mut criterion);
    crowd(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}
