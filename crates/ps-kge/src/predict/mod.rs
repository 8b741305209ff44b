//! Link prediction: the best answers to a question, the best new triples of a relation, and an entity's nearest
//! neighbours.

mod input_files;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use crate::base::{Embeddings, Error, Query, Result, TripleSample};
use crate::eval::{Device, Shortlist};
use crate::graph::{Graph, Split};
use crate::model::{Metric, dot};

/// The most pairs that are scored for one relation. This many take some minutes on two cores.
const MAX_PAIRS: u64 = 100_000_000_000;

/// A triple whose head or tail is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Question {
    /// `head relation ?`
    Tail {
        /// The known entity.
        head: u32,
        /// The relation.
        relation: u32,
    },
    /// `? relation tail`
    Head {
        /// The relation.
        relation: u32,
        /// The known entity.
        tail: u32,
    },
}

impl From<Question> for Query {
    fn from(question: Question) -> Self {
        match question {
            Question::Tail { head, relation } => Self { entity: head, relation, reciprocal: false },
            Question::Head { relation, tail } => Self { entity: tail, relation, reciprocal: true },
        }
    }
}

/// A triple that a model proposes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The triple.
    pub triple: TripleSample,
    /// The model's score. Higher is more plausible, but it is not a probability.
    pub score: f32,
    /// The split that contains the triple, if the graph has it.
    pub known: Option<Split>,
}

/// Makes predictions with a trained model. The methods panic on an entity or relation number that the graph does not
/// have.
#[derive(Clone, Debug)]
#[must_use]
pub struct Predictor<'a> {
    graph: &'a Graph,
    model: &'a Embeddings,
    top: usize,
    is_novel: bool,
    candidates: Option<Vec<u32>>,
}

impl<'a> Predictor<'a> {
    /// A predictor that returns the `top` best results of `model`, which was trained on `graph`.
    pub fn new(graph: &'a Graph, model: &'a Embeddings, top: usize) -> Self {
        Self { graph, model, top, is_novel: false, candidates: None }
    }

    /// Leaves out the triples that are in any split. Also leaves out self-loops, unless the relation already has some.
    pub fn novel(self, is_novel: bool) -> Self {
        Self { is_novel, ..self }
    }

    /// Ranks only these entities. By default, the candidates are all entities of the types that occur on that side of
    /// the relation.
    pub fn candidates(self, mut entities: Vec<u32>) -> Self {
        entities.sort_unstable();
        entities.dedup();
        Self { candidates: Some(entities), ..self }
    }

    /// The best answers to each question.
    pub fn answer(&self, questions: &[Question]) -> Vec<Vec<Prediction>> {
        self.answer_with(&Device::default(), questions).expect("only a GPU can fail")
    }

    /// [`answer`](Self::answer) on `device`.
    pub fn answer_with(
        &self,
        device: &Device,
        questions: &[Question],
    ) -> Result<Vec<Vec<Prediction>>> {
        // Questions with the same candidates share one scan of the candidates, even if their relations differ.
        let (mut triples, mut types) = (HashMap::default(), HashMap::default());
        let (mut groups, mut answers) =
            (HashMap::<_, Vec<_>>::default(), vec![Vec::new(); questions.len()]);
        for (number, query) in questions.iter().map(|&question| Query::from(question)).enumerate() {
            let Query { relation, reciprocal, .. } = query;
            let own =
                triples.entry(relation).or_insert_with(|| KnownTriples::new(self.graph, relation));
            let types = types
                .entry((relation, reciprocal))
                .or_insert_with(|| self.types_of(&own.side(reciprocal)));
            groups.entry(types.clone()).or_default().push((number, query));
        }
        for (types, group) in groups {
            let (numbers, queries): (Vec<_>, Vec<_>) = group.into_iter().unzip();
            let candidates = self.candidates.clone().unwrap_or_else(|| self.entities_of(&types));
            let blocks = device.scan(self.model, &queries, &candidates, |queries| {
                let best = vec![TopK::new(self.top); queries.len()];
                Answers { queries, best, triples: &triples, must_be_new: self.is_novel }
            })?;
            for (number, best) in
                numbers.into_iter().zip(blocks.into_iter().flat_map(|block| block.best))
            {
                answers[number] = best.into_predictions();
            }
        }
        Ok(answers)
    }

    /// The best triples of `relation` that the graph lacks, among the entities that occur as its heads and its tails.
    /// Any [`candidates`](Self::candidates()) replace the side that they match better, and need not occur in the
    /// relation.
    pub fn new_pairs(&self, relation: u32) -> Result<Vec<Prediction>> {
        self.new_pairs_with(&Device::default(), relation)
    }

    /// [`new_pairs`](Self::new_pairs) on `device`.
    pub fn new_pairs_with(&self, device: &Device, relation: u32) -> Result<Vec<Prediction>> {
        let triples = KnownTriples::new(self.graph, relation);
        let mut sides = [true, false].map(|is_head| triples.side(is_head));
        if let Some(candidates) = &self.candidates {
            let fit = |seen: &[u32]| {
                let count = |side: &[u32]| {
                    candidates.iter().filter(|entity| side.binary_search(entity).is_ok()).count()
                };
                (count(&self.of_types(seen)), count(seen))
            };
            sides[usize::from(fit(&sides[1]) > fit(&sides[0]))].clone_from(candidates);
        }
        let [heads, tails] = sides;
        if heads.len() as u64 * tails.len() as u64 > MAX_PAIRS {
            let problem = format!(
                "{} heads and {} tails make too many pairs to score; name some with --candidates",
                heads.len(),
                tails.len()
            );
            return Err(Error::Setting { problem });
        }
        let queries: Vec<_> =
            heads.into_iter().map(|entity| Query { entity, relation, reciprocal: false }).collect();
        // Both directions of a symmetric pair may be among the best. Keep twice as many, and list only the better.
        let (is_symmetric, most) = (triples.is_symmetric(), self.top.saturating_mul(2));
        let triples = HashMap::from_iter([(relation, triples)]);
        let blocks = device.scan(self.model, &queries, &tails, |queries| Answers {
            queries,
            best: vec![TopK::new(most)],
            triples: &triples,
            must_be_new: true,
        })?;
        let items =
            blocks.into_iter().flat_map(|block| block.best).flat_map(TopK::into_sorted).collect();
        let (best, mut listed) =
            (TopK { items, ..TopK::new(most) }.into_predictions(), HashSet::default());
        let is_first = |Prediction { triple, .. }: &Prediction| {
            !is_symmetric
                || listed.insert([triple.head.min(triple.tail), triple.head.max(triple.tail)])
        };
        Ok(best.into_iter().filter(is_first).take(self.top).collect())
    }

    /// The entities most similar to `entity`, by default of its own type. The similarity is the cosine of the
    /// embeddings, or the negative Euclidean distance for a model that scores by distance.
    pub fn similar(&self, entity: u32) -> Vec<(u32, f32)> {
        let (own, mut best) = (self.model.entity(entity), TopK::new(self.top));
        for other in self.candidates.clone().unwrap_or_else(|| self.of_types(&[entity])) {
            let row = self.model.entity(other);
            let similarity = if self.model.kind.scoring().metric() == Metric::Dot {
                dot(own, row) / (dot(own, own).sqrt() * dot(row, row).sqrt()).max(f32::MIN_POSITIVE)
            } else {
                -own.iter().zip(row).map(|(own, other)| (own - other).powi(2)).sum::<f32>().sqrt()
            };
            best.offer(similarity, || (other != entity).then_some(other));
        }
        best.into_sorted().map(|(similarity, other)| (other, similarity)).collect()
    }

    /// Every entity that has the type of one of `entities`. In a graph without types, that is every entity.
    fn of_types(&self, entities: &[u32]) -> Vec<u32> {
        self.entities_of(&self.types_of(entities))
    }

    fn types_of(&self, entities: &[u32]) -> BTreeSet<Option<&str>> {
        entities.iter().map(|&entity| self.graph.labels().entity_type(entity)).collect()
    }

    fn entities_of(&self, types: &BTreeSet<Option<&str>>) -> Vec<u32> {
        let labels = self.graph.labels();
        (0..labels.entities.len() as u32)
            .filter(|&entity| types.contains(&labels.entity_type(entity)))
            .collect()
    }
}

/// The known triples of one relation.
struct KnownTriples {
    splits: HashMap<TripleSample, Split>,
    has_loops: bool,
}

impl KnownTriples {
    fn new(graph: &Graph, relation: u32) -> Self {
        let of = |split: Split| {
            graph
                .split(split)
                .iter()
                .filter(move |triple| triple.relation == relation)
                .map(move |&triple| (triple, split))
        };
        let splits: HashMap<_, _> = Split::ALL.into_iter().rev().flat_map(of).collect();
        Self { has_loops: splits.keys().any(|triple| triple.head == triple.tail), splits }
    }

    /// Whether at least 80% of the triples also occur reversed.
    fn is_symmetric(&self) -> bool {
        let is_mirrored = |triple: &&TripleSample| {
            self.splits.contains_key(&TripleSample::new(triple.tail, triple.relation, triple.head))
        };
        5 * self.splits.keys().filter(is_mirrored).count() >= 4 * self.splits.len()
    }

    /// The relation's distinct heads or tails, in ascending order.
    fn side(&self, heads: bool) -> Vec<u32> {
        let mut side: Vec<_> = self
            .splits
            .keys()
            .map(|triple| if heads { triple.head } else { triple.tail })
            .collect();
        side.sort_unstable();
        side.dedup();
        side
    }

    /// The triple with its split, or `None` if it must be new and is not.
    fn filter(
        &self,
        triple: TripleSample,
        must_be_new: bool,
    ) -> Option<(TripleSample, Option<Split>)> {
        let known = self.splits.get(&triple).copied();
        let is_new = known.is_none() && (self.has_loops || triple.head != triple.tail);
        (is_new || !must_be_new).then_some((triple, known))
    }
}

/// The best triples for a block of queries.
struct Answers<'a> {
    queries: &'a [Query],
    /// One list for each query, or a single list that all queries share.
    best: Vec<TopK<(TripleSample, Option<Split>)>>,
    /// The known triples, by relation.
    triples: &'a HashMap<u32, KnownTriples>,
    must_be_new: bool,
}

impl Shortlist for Answers<'_> {
    fn threshold(&self, query: usize) -> f32 {
        self.best[query.min(self.best.len() - 1)].threshold
    }

    fn offer(&mut self, query: usize, candidate: u32, score: f32) {
        let (own, triple) =
            (query.min(self.best.len() - 1), self.queries[query].with_answer(candidate));
        self.best[own]
            .offer(score, || self.triples[&triple.relation].filter(triple, self.must_be_new));
    }
}

/// Keeps the `top` items with the highest scores. Of items with equal scores, the earlier ones win.
#[derive(Clone)]
struct TopK<T> {
    top: usize,
    items: Vec<(f32, T)>,
    /// The score that an item must exceed to enter.
    threshold: f32,
}

impl<T> TopK<T> {
    fn new(top: usize) -> Self {
        Self { top, items: Vec::new(), threshold: f32::NEG_INFINITY }
    }

    #[inline]
    fn offer(&mut self, score: f32, item: impl FnOnce() -> Option<T>) {
        if score > self.threshold
            && let Some(item) = item()
        {
            self.items.push((score, item));
            if self.items.len() / 2 >= self.top {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        self.items.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        self.items.truncate(self.top);
        self.threshold = self.items.last().map_or(f32::INFINITY, |(score, _)| *score);
    }

    fn into_sorted(mut self) -> impl Iterator<Item = (f32, T)> {
        self.trim();
        self.items.into_iter()
    }
}

impl TopK<(TripleSample, Option<Split>)> {
    fn into_predictions(self) -> Vec<Prediction> {
        self.into_sorted()
            .map(|(score, (triple, known))| Prediction { triple, score, known })
            .collect()
    }
}
