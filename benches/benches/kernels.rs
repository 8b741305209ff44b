//! One optimizer step over a dense tensor, on one and on two threads.

use std::thread;

use criterion::{BenchmarkId, Throughput};
use ps_benches::{is_full_size, noise, optimizers};
use ps_core::Kernel;

fn main() -> anyhow::Result<()> {
    let mut criterion = ps_benches::criterion();
    let large = if is_full_size() { 26 } else { 21 };
    for optimizer in optimizers() {
        let kernel = Kernel::<f32>::new(&optimizer, 10)?;
        let mut group = criterion.benchmark_group(format!("kernel/{}", optimizer.name()));
        for (power, threads) in [(12, 1), (20, 1), (large, 1), (large, 2)] {
            let (len, share) = (1 << power, (1 << power) / threads);
            // The gradient is read; weights and state are read and written.
            group
                .throughput(Throughput::Bytes(4 * (3 * len + 2 * optimizer.state_len(len)) as u64));
            let mut parts = None;
            group.bench_function(
                BenchmarkId::new(format!("2^{power}"), format!("{threads} threads")),
                |bencher| {
                    let part =
                        |_| (noise(1, share), optimizer.initial_state(share), noise(2, share));
                    let parts: &mut Vec<_> =
                        parts.get_or_insert_with(|| (0..threads).map(part).collect());
                    let step = |(weights, state, gradient): &mut (Vec<_>, Vec<_>, Vec<_>)| {
                        kernel.apply(weights, state, gradient)
                    };
                    bencher.iter(|| match parts.as_mut_slice() {
                        [only] => _ = step(only),
                        parts => thread::scope(|scope| {
                            for part in parts {
                                scope.spawn(|| step(part));
                            }
                        }),
                    });
                },
            );
        }
    }
    criterion.final_summary();
    Ok(())
}
