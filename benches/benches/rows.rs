//! A pull and a push of 16,384 rows of 64 values, out of 4 million, through a server in this process. `clients`
//! has several clients do that at once.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use criterion::{BenchmarkId, Criterion, Throughput};
use ps_benches::{is_full_size, keys, noise};
use ps_coordinator::{Adagrad, Adam, Optimizer, ParameterServer, Read, RowInit, TableSpec, Tensor};
use ps_worker::Client;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

const WIDTH: usize = 64;
const BATCH: usize = 16_384;

/// Every row is stored.
fn filled(rows: u64, optimizer: Optimizer, gradient: &Tensor) -> Result<Arc<ParameterServer>> {
    let server = Arc::new(ParameterServer::builder().start()?);
    let client = Client::join(server.clone(), "filler")?;
    let version = client.create(TableSpec::rows("rows", WIDTH, RowInit::Zeros, optimizer))?;
    for first in (0..rows).step_by(BATCH) {
        let keys: Vec<_> = (first..).take(BATCH).map(|key| key % rows).collect();
        client.push_rows("rows", keys, gradient.clone(), &version)?;
    }
    Ok(server)
}

/// Returns the pulled rows, as the next step's `spare`.
fn step(client: &Client, keys: &Arc<[u64]>, gradient: &Tensor, spare: Option<Tensor>) -> Tensor {
    let mut read = Read::rows("rows", keys.clone());
    read.spare = spare;
    let weights = client.read(read).unwrap();
    client.push_rows("rows", keys.clone(), gradient.clone(), weights.version).unwrap();
    weights.values
}

fn clients(criterion: &mut Criterion, rows: u64, gradient: &Tensor) {
    let (mut group, mut server) = (criterion.benchmark_group("clients"), None);
    let batches: Vec<Arc<[u64]>> = (0..256).map(|seed| keys(seed, BATCH, rows).into()).collect();
    for count in [1, 8] {
        group.throughput(Throughput::Elements((count * BATCH) as u64));
        group.bench_function(BenchmarkId::from_parameter(count), |bencher| {
            let server = server
                .get_or_insert_with(|| filled(rows, Adagrad::default().into(), gradient).unwrap());
            bencher.iter_custom(|steps| {
                let start = Instant::now();
                thread::scope(|scope| {
                    for number in 0..count {
                        let client = Client::join(server.clone(), number).unwrap();
                        let own = batches.iter().cycle().skip(32 * number).take(steps as usize);
                        scope.spawn(move || {
                            own.fold(None, |spare, keys| Some(step(&client, keys, gradient, spare)))
                        });
                    }
                });
                start.elapsed()
            });
        });
    }
}

fn main() -> Result<()> {
    let (mut criterion, gradient) =
        (ps_benches::criterion(), Tensor::from(noise(1, BATCH * WIDTH)));
    let rows = if is_full_size() { 4_000_000 } else { 40_000 };
    let (mut random, zipf) = (Xoshiro256PlusPlus::seed_from_u64(0), Zipf::new(rows as f64, 1.0)?);
    let mut group = criterion.benchmark_group("rows");
    group.throughput(Throughput::Elements(BATCH as u64));
    for optimizer in [Optimizer::from(Adagrad::default()), Adam::default().into()] {
        let mut client = None;
        for spread in ["uniform", "zipf"] {
            let mut key = || match spread {
                "uniform" => random.random_range(0..rows),
                _ => random.sample(zipf) as u64 - 1,
            };
            // So many that the rows have left the cache when a batch comes round again.
            let batches: Vec<Arc<[u64]>> =
                (0..256).map(|_| (0..BATCH).map(|_| key()).collect()).collect();
            let (mut batches, mut spare) = (batches.iter().cycle(), None);
            group.bench_function(BenchmarkId::new(optimizer.name(), spread), |bencher| {
                let client = client.get_or_insert_with(|| {
                    Client::join(filled(rows, optimizer, &gradient).unwrap(), "bench").unwrap()
                });
                bencher.iter(|| {
                    spare = Some(step(client, batches.next().unwrap(), &gradient, spare.take()))
                });
            });
        }
    }
    group.finish();
    clients(&mut criterion, rows, &gradient);
    criterion.final_summary();
    Ok(())
}
