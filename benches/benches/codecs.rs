//! Compressing a gradient with its residual, and decompressing it, on one thread.

use criterion::{BatchSize, Throughput};
use ps_benches::noise;
use ps_core::Compression;

fn main() -> anyhow::Result<()> {
    let mut criterion = ps_benches::criterion();
    let values = noise(1, 1 << 20);
    let codecs = [
        ("f16", Compression::F16),
        ("bf16", Compression::BF16),
        ("int8", Compression::Int8),
        ("top-k", Compression::TopK(0.03)),
    ];
    for (name, codec) in codecs {
        let compressed = codec.compress(&mut values.clone())?;
        let mut group = criterion.benchmark_group(format!("codec/{name}"));
        group.throughput(Throughput::Bytes(size_of_val(&*values) as u64));
        group.bench_function("compress", |bencher| {
            bencher.iter_batched_ref(
                || values.clone(),
                |values| codec.compress(values),
                BatchSize::PerIteration,
            );
        });
        group.bench_function("decompress", |bencher| bencher.iter(|| compressed.decompress()));
    }
    criterion.final_summary();
    Ok(())
}
