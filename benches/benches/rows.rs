//! A pull and a push of 16,384 rows of 64 values, out of 4 million, through a server in this process.

use std::sync::Arc;

use anyhow::Result;
use criterion::{BenchmarkId, Throughput};
use ps_benches::{is_full_size, noise};
use ps_coordinator::{Adagrad, Adam, Optimizer, ParameterServer, Read, RowInit, TableSpec, Tensor};
use ps_worker::Client;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

const WIDTH: usize = 64;
const BATCH: usize = 16_384;

/// Every row is stored.
fn filled(rows: u64, optimizer: Optimizer, gradient: &Tensor) -> Result<Client> {
    let client = Client::join(ParameterServer::builder().start()?, "bench")?;
    let version = client.create(TableSpec::rows("rows", WIDTH, RowInit::Zeros, optimizer))?;
    for first in (0..rows).step_by(BATCH) {
        let keys: Vec<_> = (first..).take(BATCH).map(|key| key % rows).collect();
        client.push_rows("rows", keys, gradient.clone(), &version)?;
    }
    Ok(client)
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
                let client =
                    client.get_or_insert_with(|| filled(rows, optimizer, &gradient).unwrap());
                bencher.iter(|| {
                    let keys = batches.next().unwrap();
                    let mut read = Read::rows("rows", keys.clone());
                    read.spare = spare.take();
                    let weights = client.read(read).unwrap();
                    client
                        .push_rows("rows", keys.clone(), gradient.clone(), weights.version)
                        .unwrap();
                    spare = Some(weights.values);
                });
            });
        }
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
