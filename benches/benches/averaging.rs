//! One whole round of a coordinator on all cores, with its checks and its convergence metric.

use criterion::{BenchmarkId, Throughput};
use ps_benches::{is_full_size, noise};
use ps_coordinator::{AveragingStrategy, DistributedCoordinator, Merge, NodeUpdate};

fn main() -> anyhow::Result<()> {
    let len = if is_full_size() { 1 << 22 } else { 1 << 16 };
    let mut criterion = ps_benches::criterion();
    let update =
        |node: usize| NodeUpdate::new(node, [noise(node as u64, len)]).weight(100.0 + node as f64);
    let updates: Vec<_> = (0..33).map(update).collect();
    let cases: [(_, Merge, &[usize]); 5] = [
        ("mean", AveragingStrategy::Federated.into(), &[13, 16, 17]),
        ("median", AveragingStrategy::Median.into(), &[10, 13, 16, 17, 32, 33]),
        ("trimmed-mean", AveragingStrategy::TrimmedMean { trim: 0.2 }.into(), &[13, 16, 17]),
        ("krum", AveragingStrategy::Krum { faulty: 3 }.into(), &[13, 16, 17]),
        ("diloco", Merge::diloco(), &[16]),
    ];
    for (name, merge, counts) in cases {
        let mut group = criterion.benchmark_group(format!("averaging/{name}"));
        for &nodes in counts {
            let mut coordinator =
                DistributedCoordinator::<f32>::new(merge, nodes, nodes, u64::MAX)?;
            coordinator.initialize(updates[0].parameters.clone())?;
            group.throughput(Throughput::Elements((nodes * len) as u64));
            group.bench_function(BenchmarkId::from_parameter(nodes), |bencher| {
                bencher.iter(|| {
                    assert!(
                        coordinator
                            .communication_round(updates[..nodes].to_vec())
                            .is_ok_and(|round| round.merged)
                    )
                });
            });
        }
    }
    criterion.final_summary();
    Ok(())
}
