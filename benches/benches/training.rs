//! For each model, an epoch on a generated graph, and the ranking of its test facts.

use anyhow::Result;
use criterion::{BenchmarkId, Throughput};
use ps_benches::is_full_size;
use ps_coordinator::ParameterServer;
use ps_kge::{Graph, ModelKind, Negatives, Options, Settings, Trained};

fn epoch(graph: &Graph, model: ModelKind, dim: usize, negatives: usize) -> Result<Trained> {
    let mut options = Options::default();
    (options.model, options.dim) = (Some(model), Some(dim));
    (options.negatives, options.epochs) = (Some(Negatives::Sampled(negatives)), Some(1));
    let (server, settings) =
        (ParameterServer::builder().start()?, Settings::choose(graph, &options)?);
    Ok(ps_kge::train(server, graph, &settings, |_| {})?)
}

fn main() -> Result<()> {
    let mut criterion = ps_benches::criterion();
    let graph = Graph::family(if is_full_size() { 4000 } else { 100 }, 0);
    for &model in ModelKind::ALL {
        let mut group = criterion.benchmark_group(model.name());
        group.throughput(Throughput::Elements(graph.train().len() as u64));
        for (dim, negatives) in [(128, 32), (200, 1000)] {
            let id = BenchmarkId::new("epoch", format!("{dim} floats, {negatives} negatives"));
            group.bench_function(id, |bencher| {
                // This leaves out the validation.
                let time = |_| epoch(&graph, model, dim, negatives).unwrap().train_time;
                bencher.iter_custom(|epochs| (0..epochs).map(time).sum());
            });
        }
        let embeddings = epoch(&graph, model, 128, 32)?.embeddings;
        group.throughput(Throughput::Elements(graph.test().len() as u64));
        group.bench_function("ranking", |bencher| bencher.iter(|| embeddings.evaluate(&graph)));
    }
    criterion.final_summary();
    Ok(())
}
