//! One ComplEx step: 1,000 examples against 1,000 negatives, with rows of 200.

use anyhow::Result;
use criterion::{Criterion, Throughput};
use ps_benches::keys;
use ps_coordinator::{ParameterServer, Pull, Push, Read};
use ps_kge::{KgeModel, ModelKind, TripleSample};
use ps_worker::{Batch, Client, Model, TableView};

const ENTITIES: u64 = 15_000;
const TRIPLES: usize = 500;

fn main() -> Result<()> {
    let [heads, relations, tails] =
        [(1, ENTITIES), (2, 237), (3, ENTITIES)].map(|(seed, bound)| keys(seed, TRIPLES, bound));
    let triples: Vec<_> = (0..TRIPLES)
        .map(|i| TripleSample::new(heads[i] as u32, relations[i] as u32, tails[i] as u32))
        .collect();
    let batch = Batch::new(triples, KgeModel::VIEWS, 0);
    let mut model = KgeModel::new(ModelKind::ComplEx, ENTITIES as usize);
    let client = Client::join(ParameterServer::builder().start()?, "bench")?;
    let mut reads = Vec::new();
    for table in model.tables() {
        reads.push(Read::rows(table.name(), model.rows(&batch, table.name())?));
        client.create(table)?;
    }

    let mut step = || -> Result<f64> {
        let pulled = client.start_pull(Pull::new(reads.clone())).wait()?;
        let versions: Vec<_> =
            pulled.weights.iter().map(|weights| weights.version.clone()).collect();
        let views = reads
            .iter()
            .zip(pulled.weights)
            .map(|(read, weights)| TableView::new(read.keys.clone(), weights.values));
        let mut views: Vec<_> = views.collect();
        let loss = model.gradients(&batch, &mut views)?;
        let updates = reads.iter().zip(&mut views).zip(versions);
        let updates = updates.filter_map(|((read, view), version)| {
            Some(client.update(&read.table, view.take_gradients()?, version))
        });
        client.start_push(Push::new(client.step(), updates)).wait()?;
        Ok(loss)
    };

    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let mut group = criterion.benchmark_group("complex");
    group.throughput(Throughput::Elements(TRIPLES as u64));
    group.bench_function("pull, gradients and push", |bencher| bencher.iter(|| step().unwrap()));
    group.finish();
    criterion.final_summary();
    Ok(())
}
