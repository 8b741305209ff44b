//! What holds for any models.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ps_core::*;

use crate::{merges, noise, update};

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn inputs_equal_to_the_model_leave_its_bits_unchanged(seed: u64, nodes in 1..40_usize, len in 1..300_usize) {
        for dtype in [DType::F16, DType::BF16, DType::F32] {
            let model = vec![Tensor::from(noise(seed, len)).to_dtype(dtype)?];
            let updates: Vec<_> = (0..nodes).map(|node| update(node, model.clone())).collect();
            for merge in merges(nodes) {
                let mut merger = Merger::<f32>::new(merge, model.clone(), &[])?;
                for _ in 0..2 {
                    prop_assert_eq!(merger.merge(&updates, &OneThread)?.relative_change, 0.0);
                    prop_assert_eq!(merger.model(), &model);
                }
            }
        }
    }

    #[test]
    fn a_minority_cannot_move_a_robust_merge_beyond_the_honest_values(seed: u64, nodes in 5..40_usize, lie in 1e3..1e18_f32) {
        use AveragingStrategy::*;
        let faulty = nodes / 5;
        let model = |node: usize| noise(seed ^ node as u64, 70).into_iter().map(move |value| if node < faulty { lie } else { value });
        let updates: Vec<_> = (0..nodes).map(|node| update(node, [model(node).collect::<Vec<_>>()])).collect();
        for strategy in [Median, TrimmedMean { trim: 0.2 }, Krum { faulty }, MultiKrum { faulty, keep: nodes - faulty }] {
            let merged = strategy.merge(&updates, &OneThread)?;
            prop_assert!(merged[0].as_slice::<f32>()?.iter().all(|value| value.abs() <= 1.0), "{strategy}");
        }
    }
}

#[test]
fn a_merge_takes_at_most_twice_one_model_beyond_its_inputs() {
    const LEN: usize = 1 << 18;
    let updates: Vec<_> = (0..16).map(|node| update(node, [noise(node as u64, LEN)])).collect();
    for merge in merges(updates.len()) {
        let mut merger = Merger::<f32>::new(merge, updates[0].parameters.clone(), &[]).unwrap();
        let peak =
            allocation_counter::measure(|| drop(merger.merge(&updates, &OneThread).unwrap()))
                .bytes_max;
        assert!((4 * LEN..=8 * LEN).contains(&(peak as usize)), "{merge:?} took {peak} bytes");
    }
}
