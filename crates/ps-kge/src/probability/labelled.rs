//! Gathers true and false triples that a model was not trained on, and makes up false ones where the data has too few.

use foldhash::{HashMap, HashSet};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;

use crate::base::{Query, TripleSample, evenly_spaced};
use crate::graph::{Graph, Sides, Split};

/// Fewer false triples than this say too little, and are topped up with corruptions.
const ENOUGH_FALSE: usize = 50;
/// Each true triple is corrupted twice on each side.
const CORRUPTIONS: usize = 4;
/// How often an entity is drawn from a pool before the next, wider pool is tried.
const TRIES: usize = 20;

/// Triples whose truth is known or assumed.
pub(super) struct Labelled {
    pub(super) true_triples: Vec<TripleSample>,
    /// The data's own false triples, and then the corruptions.
    pub(super) false_triples: Vec<TripleSample>,
    pub(super) corruptions: usize,
    /// What a false triple counts, beside a true one's 1.
    pub(super) false_weight: f64,
}

impl Labelled {
    /// At most `most` true triples of the targets in `split`, with false ones. If the data gives the split its own false
    /// triples, they keep their share. Otherwise the false triples together count as much as the true ones.
    pub(super) fn of(graph: &Graph, split: Split, most: usize) -> Self {
        let all_true = graph.targeted(graph.split(split));
        let mut given = graph.targeted(graph.false_triples(split));
        let has_own_share = !graph.reading().drawn.contains(&split)
            && given.len() >= all_true.len().clamp(1, ENOUGH_FALSE);
        if split == Split::Valid && !has_own_share {
            let unsplit = graph.targeted(graph.false_triples(Split::Train));
            given.extend(unsplit.into_iter().filter(|triple| !graph.is_inherited(triple)));
        }
        let (true_triples, mut false_triples) =
            (evenly_spaced(&all_true, most), evenly_spaced(&given, CORRUPTIONS * most));
        let wanted = match given.len() {
            0 => CORRUPTIONS * true_triples.len(),
            count => true_triples.len().min(ENOUGH_FALSE).saturating_sub(count),
        };
        let corrupted = corrupt(graph, &true_triples, wanted);
        false_triples.extend(&corrupted);
        let odds = if has_own_share { given.len() as f64 / all_true.len() as f64 } else { 1.0 };
        let false_weight = odds * true_triples.len() as f64 / false_triples.len() as f64;
        Self { true_triples, false_triples, corruptions: corrupted.len(), false_weight }
    }

    pub(super) fn true_share(&self) -> f64 {
        1.0 / (1.0
            + self.false_weight * self.false_triples.len() as f64 / self.true_triples.len() as f64)
    }
}

/// Up to `count` triples that the graph lacks, each made from one of `triples` by replacing its head or its tail. The
/// replacement has a type that occurs on that side of the relation. In a graph without types, it occurs there itself.
fn corrupt(graph: &Graph, triples: &[TripleSample], count: usize) -> Vec<TripleSample> {
    let side = |query: Query| (query.relation, query.reciprocal);
    let (sides, mut random) = (Sides::new(graph), Xoshiro256PlusPlus::seed_from_u64(0));
    let questions: Vec<_> =
        triples.iter().flat_map(|triple| triple.queries()).map(|(query, _)| query).collect();
    let (asked, mut known): (HashSet<_>, HashSet<_>) =
        (questions.iter().collect(), HashSet::default());
    let mut seen: HashMap<_, Vec<u32>> =
        questions.iter().map(|&query| (side(query), Vec::new())).collect();
    for (query, answer) in graph.triples().flat_map(TripleSample::queries) {
        known.extend(asked.contains(&query).then(|| query.with_answer(answer)));
        seen.entry(side(query)).and_modify(|answers| answers.push(answer));
    }
    for answers in seen.values_mut() {
        answers.sort_unstable();
        answers.dedup();
    }
    let mut typed = HashMap::default();
    let corruption = |&query: &Query| {
        let types = sides.of_answers(query);
        let of_types = typed.entry(types).or_insert_with(|| sides.entities(types));
        let pools = [&seen[&side(query)], of_types];
        let draws = pools[usize::from(!types.is_empty())..].iter().flat_map(|pool| [*pool; TRIES]);
        let mut triples =
            draws.filter_map(|pool| Some(query.with_answer(*pool.choose(&mut random)?)));
        triples.find(|triple| triple.head != triple.tail && !known.contains(triple))
    };
    questions.iter().cycle().take(count).filter_map(corruption).collect()
}
