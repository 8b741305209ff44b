//! The client's part of a recommender's step: 26 features with Zipf ids, a batch of 4,096 and rows of 32.

use std::hint::black_box;

use anyhow::Result;
use criterion::{BenchmarkId, Throughput};
use ps_benches::{is_full_size, noise};
use ps_worker::bags::{BagBatch, Bags, DistinctIds, EmbeddingBagCollection, Feature};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

const FEATURES: u32 = 26;
const WIDTH: usize = 32;

fn main() -> Result<()> {
    let (mut criterion, samples) =
        (ps_benches::criterion(), if is_full_size() { 4096 } else { 64 });
    let features = (0..FEATURES).map(|feature| Feature::new(&feature.to_string(), WIDTH));
    let collection = EmbeddingBagCollection::new(features)?;
    let (mut random, mut group) =
        (Xoshiro256PlusPlus::seed_from_u64(0), criterion.benchmark_group("bags"));
    for bag in [1, 10] {
        // The tables have from 2 to 2 million rows.
        let ids = (0..FEATURES).map(|feature| {
            let zipf = Zipf::new(f64::from(2 << (feature * 4 / 5)), 1.0)?;
            Ok((0..samples * bag).map(|_| random.sample(zipf) as u64).collect())
        });
        let ids = ids.collect::<Result<Vec<Vec<u64>>>>()?;
        let ids: Vec<_> = ids.iter().map(Vec::as_slice).collect();
        let bags = vec![Bags::of_size(samples, bag)?; FEATURES as usize];
        let batch = BagBatch::new(DistinctIds::new(&collection, &ids)?, bags)?;
        let mut rows: Vec<_> =
            batch.ids().keys().map(|keys| noise(1, keys.len() * WIDTH)).collect();
        let mut output = noise(2, samples * collection.width());

        group.throughput(Throughput::Elements((samples * bag) as u64 * u64::from(FEATURES)));
        group.bench_function(BenchmarkId::new("distinct", bag), |bencher| {
            bencher.iter(|| DistinctIds::new(&collection, &ids).unwrap());
        });
        group.bench_function(BenchmarkId::new("matches", bag), |bencher| {
            bencher.iter(|| assert!(batch.ids().matches(black_box(&ids))));
        });
        group.bench_function(BenchmarkId::new("forward", bag), |bencher| {
            let rows: Vec<_> = rows.iter().map(Vec::as_slice).collect();
            bencher.iter(|| batch.forward(&rows, &mut output).unwrap());
        });
        group.bench_function(BenchmarkId::new("backward", bag), |bencher| {
            let mut rows: Vec<_> = rows.iter_mut().map(Vec::as_mut_slice).collect();
            bencher.iter(|| batch.backward(&output, &mut rows).unwrap());
        });
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
