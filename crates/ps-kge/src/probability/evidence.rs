//! Computes the figures of a triple from which its probability is estimated.

use foldhash::HashMap;

use crate::base::{Embeddings, Query, TripleSample};
use crate::eval::{Ranking, Scorer, by_blocks};

pub(super) const FEATURES: usize = 4;

/// For each triple, its score as an answer to its tail query and to its head query, and then the logarithm of its
/// softmax share among the answers to each. The answers in `trained` do not compete, since the model has learned to
/// put them first.
pub(super) fn evidence(
    model: &Embeddings,
    triples: &[TripleSample],
    trained: impl Iterator<Item = TripleSample>,
) -> Vec<[f64; FEATURES]> {
    let Ranking { questions, known } = Ranking::new(triples, trained);
    let mut queries: Vec<_> = known.keys().copied().collect();
    queries.sort_unstable();
    let entities: Vec<u32> = (0..model.entity_count() as u32).collect();
    let totals = by_blocks(&queries, |queries| log_totals(model, &entities, queries, &known));
    let totals: HashMap<_, _> = queries.into_iter().zip(totals).collect();
    let one_side = |&(query, answer): &(Query, u32)| {
        let (score, total) = (f64::from(model.score(query, answer)), totals[&query]);
        let is_trained = known[&query].binary_search(&answer).is_ok();
        (score, (score - if is_trained { log_add(total, score) } else { total }).min(0.0))
    };
    let both_sides = |pair: &[(Query, u32); 2]| {
        let [(tail_score, tail_share), (head_score, head_share)] = pair.each_ref().map(one_side);
        [tail_score, head_score, tail_share, head_share]
    };
    questions.as_chunks().0.iter().map(both_sides).collect()
}

/// `log Σ exp(score)` over each query's answers that are not `known`.
fn log_totals(
    model: &Embeddings,
    entities: &[u32],
    queries: &[Query],
    known: &HashMap<Query, Vec<u32>>,
) -> Vec<f64> {
    let (mut scorer, mut totals) =
        (Scorer::new(model, queries.iter().copied()), vec![f64::NEG_INFINITY; queries.len()]);
    for tile in entities.chunks(scorer.width) {
        for ((scores, query), total) in scorer.tile(tile).zip(queries).zip(&mut totals) {
            let known = &known[query];
            for entity in &known[known.partition_point(|&entity| entity < tile[0])..] {
                let Some(score) = scores.get_mut((entity - tile[0]) as usize) else { break };
                *score = f32::NEG_INFINITY;
            }
            let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            if highest.is_finite() {
                let sum: f32 = scores.iter().map(|score| (score - highest).exp()).sum();
                *total = log_add(*total, f64::from(highest + sum.ln()));
            }
        }
    }
    totals
}

/// `log(exp(a) + exp(b))`, of which one must be finite.
pub(super) fn log_add(a: f64, b: f64) -> f64 {
    a.max(b) + (-(a - b).abs()).exp().ln_1p()
}
