//! Pooled bags and their gradients, beside a plain `f64` reference.

use std::collections::BTreeMap;
use std::iter::zip;
use std::num::NonZero;

use ps_coordinator::ParameterServer;
use ps_worker::bags::{BagBatch, Bags, DistinctIds, EmbeddingBagCollection, Feature, Pooling};
use ps_worker::{Client, Push, RowInit, Sgd, TableSpec, seed};

const PADDING: u64 = u64::MAX;
/// Together they take blocks of every size.
const WIDTHS: [usize; 2] = [125, 6];

fn noise(seed: u64, len: usize) -> Vec<f32> {
    (0..len as u64).map(|index| (seed::derive(seed, index) % 2001) as f32 / 1000.0 - 1.0).collect()
}

/// One feature's bags, with the factor of each id spelled out.
struct Drawn {
    table: usize,
    lengths: Vec<usize>,
    ids: Vec<u64>,
    factors: Vec<f32>,
}

fn draw(seed: u64, table: usize, samples: usize, pooling: Pooling) -> Drawn {
    let lengths: Vec<_> =
        (0..samples as u64).map(|bag| seed::derive(seed, bag) as usize % 5).collect();
    let id = |index| (seed::derive(seed + 100, index) % 300).wrapping_sub(1);
    let ids: Vec<_> = (0..lengths.iter().sum::<usize>() as u64).map(id).collect();
    let mut rest = &ids[..];
    let shares = lengths.iter().flat_map(|&len| {
        let bag = rest.split_off(..len).unwrap();
        vec![1.0 / bag.iter().filter(|&&id| id != PADDING).count() as f32; len]
    });
    let factors = if pooling == Pooling::Mean { shares.collect() } else { noise(seed, ids.len()) };
    Drawn { table, lengths, ids, factors }
}

/// Returns the output and the trained rows, once they are checked.
fn train_a_step(samples: usize, threads: usize, shards: usize) -> Vec<f32> {
    let client =
        Client::join(ParameterServer::builder().shards(shards).start().unwrap(), "a").unwrap();
    for (table, width) in WIDTHS.into_iter().enumerate() {
        let init = RowInit::Uniform { bound: 1.0, seed: 0 };
        client.create(TableSpec::rows(table, width, init, Sgd::new(1.0))).unwrap();
    }
    let row =
        |table: usize, id| client.pull_rows(table, [id]).unwrap().values.into_vec::<f32>().unwrap();
    let forms = [(0, Pooling::Sum), (1, Pooling::Mean), (0, Pooling::Mean)];
    let features = forms.map(|(table, pooling)| {
        Feature::new("f", WIDTHS[table]).table(table).pooling(pooling).padding(PADDING)
    });
    let collection =
        EmbeddingBagCollection::new(features).unwrap().threads(NonZero::new(threads).unwrap());
    let drawn: Vec<_> = zip(0.., forms)
        .map(|(seed, (table, pooling))| draw(seed, table, samples, pooling))
        .collect();
    let mut bags: Vec<_> =
        drawn.iter().map(|one| Bags::from_lengths(one.lengths.clone()).unwrap()).collect();
    bags[0] = bags[0].clone().weights(drawn[0].factors.clone());
    let ids: Vec<_> = drawn.iter().map(|one| &one.ids[..]).collect();
    let pooled = collection.forward(&client, &ids, bags).unwrap();
    let (stride, mut results) =
        (collection.width(), pooled.values.as_slice::<f32>().unwrap().to_vec());
    let slope = noise(9, samples * stride);

    let (mut output, mut of_weights) = (vec![0.0; slope.len()], Vec::new());
    let (mut rows, mut column) = (BTreeMap::new(), 0);
    for Drawn { table, lengths, ids, factors } in &drawn {
        let samples = lengths.iter().enumerate().flat_map(|(sample, &len)| vec![sample; len]);
        for (sample, (&id, &factor)) in zip(samples, zip(ids, factors)) {
            of_weights.push(0.0);
            if id == PADDING {
                continue;
            }
            let (first, trained) = rows.entry((*table, id)).or_insert_with(|| {
                let first: Vec<_> = row(*table, id).into_iter().map(f64::from).collect();
                (first.clone(), first)
            });
            for (at, (first, trained)) in zip(sample * stride + column.., zip(&*first, trained)) {
                output[at] += f64::from(factor) * first;
                *trained -= f64::from(factor * slope[at]);
                *of_weights.last_mut().unwrap() += first * f64::from(slope[at]);
            }
        }
        column += WIDTHS[*table];
    }
    let check = |actual: &[f32], expected: &[f64]| {
        assert_eq!(actual.len(), expected.len());
        assert!(zip(actual, expected).all(|(&a, b)| (f64::from(a) - b).abs() < 2e-5));
    };
    check(&results, &output);
    check(&pooled.weight_gradients(0, &slope).unwrap(), &of_weights[..ids[0].len()]);
    let updates = pooled.backward(&client, &slope).unwrap();
    client.start_push(Push::new(client.step(), updates)).wait().unwrap();
    for (&(table, id), (_, trained)) in &rows {
        check(&row(table, id), trained);
        results.extend(row(table, id));
    }
    let stored: u64 = client.stats().unwrap().tables.iter().map(|table| table.rows).sum();
    assert_eq!(stored, rows.len() as u64);
    results
}

#[test]
fn outputs_and_gradients_follow_the_reference_with_the_same_bits_on_any_threads_and_shards() {
    for samples in [0, 1, 2000] {
        assert_eq!(train_a_step(samples, 1, 1), train_a_step(samples, 5, 3));
    }
}

#[test]
fn distinct_ids_recognize_their_batch_and_find_themselves_in_a_larger_one() {
    let collection = EmbeddingBagCollection::new([Feature::new("a", 1).padding(0)]).unwrap();
    let distinct = |ids: &[u64]| DistinctIds::new(&collection, &[ids]).unwrap();
    let (small, large) = (distinct(&[9, 0, 7, 9]), distinct(&[7, 8, 9]));
    assert_eq!(**small.keys().next().unwrap(), [9, 7]);
    assert_eq!(small.places(0), [0, DistinctIds::PADDING, 1, 0]);
    assert!(small.matches(&[&[9, 0, 7, 9]]));
    for other in [&[9, 0, 7][..], &[9, 1, 7, 9], &[9, 0, 7, 7], &[9, 0, 7, 9, 9]] {
        assert!(!small.matches(&[other]));
    }
    assert_eq!((small.places_in(&large), large.places_in(&small)), (Some(vec![vec![2, 0]]), None));
}

#[test]
fn features_bags_and_buffers_that_do_not_fit_are_refused() {
    let unequal = [Feature::new("a", 1), Feature::new("b", 2).table("a")];
    assert!(
        EmbeddingBagCollection::new(unequal).unwrap_err().to_string().contains("feature \"b\"")
    );
    assert!(EmbeddingBagCollection::new([]).is_err());
    assert!(EmbeddingBagCollection::new([Feature::new("a", 0)]).is_err());
    assert!(Bags::of_size(1 << 16, 1 << 16).is_err());

    let collection = EmbeddingBagCollection::new([Feature::new("a", 2)]).unwrap();
    assert!(DistinctIds::new(&collection, &[]).is_err());
    let ids = DistinctIds::new(&collection, &[&[5]]).unwrap();
    let batch = BagBatch::new(ids, vec![Bags::from_offsets([0], 1).unwrap()]).unwrap();
    assert!(batch.forward(&[&[1.0]], &mut [0.0; 2]).is_err());
    assert!(batch.forward(&[&[1.0; 2]], &mut [0.0; 3]).is_err());
    assert!(batch.backward(&[1.0; 2], &mut []).is_err());
}
