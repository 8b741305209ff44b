//! Whole requests through a server in this process: validation, the sequencer and the shards.

use std::sync::Arc;

use anyhow::Result;
use criterion::{BenchmarkId, Criterion, Throughput};
use ps_benches::{keys, noise};
use ps_coordinator::{Adagrad, Adam, ParameterServer, Read, RowInit, TableSpec, Tensor};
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

fn rows(criterion: &mut Criterion) -> Result<()> {
    const ROWS: u64 = 1 << 20;
    const WIDTH: usize = 64;
    const BATCH: usize = 16_384;
    let client = client()?;
    let version =
        client.create(TableSpec::rows("rows", WIDTH, RowInit::Zeros, Adagrad::default()))?;
    let gradient = Tensor::from(noise(1, BATCH * WIDTH));
    for first in (0..ROWS).step_by(BATCH) {
        client.push_rows(
            "rows",
            (first..).take(BATCH).collect::<Vec<_>>(),
            gradient.clone(),
            &version,
        )?;
    }

    let batches: Vec<Arc<[u64]>> = (0..64).map(|batch| keys(batch, BATCH, ROWS).into()).collect();
    let (mut batches, mut spare) = (batches.iter().cycle(), None);
    let mut group = criterion.benchmark_group("rows adagrad");
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function("pull and push 16384 of 2^20", |bencher| {
        bencher.iter(|| {
            let keys = batches.next().unwrap();
            let mut read = Read::rows("rows", keys.clone());
            read.spare = spare.take();
            let weights = client.read(read).unwrap();
            client.push_rows("rows", keys.clone(), gradient.clone(), weights.version).unwrap();
            spare = Some(weights.values);
        });
    });
    Ok(())
}

fn main() -> Result<()> {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    dense(&mut criterion)?;
    rows(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}
