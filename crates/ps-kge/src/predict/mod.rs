//! Link prediction: the best answers to a question, the best new triples of a relation, the relations between two
//! entities, and an entity's nearest neighbours.

mod assess;
mod input_files;
mod known;
mod notes;
mod question;
mod top;

use foldhash::{HashMap, HashSet};

pub use self::input_files::InputRow;
use self::known::KnownTriples;
pub use self::question::{Prediction, Question};
use self::top::{Answers, TopK};
use crate::base::{Embeddings, Error, Query, Result, TripleSample};
use crate::eval::Device;
use crate::graph::{Graph, Sides, Types};
use crate::model::{Metric, dot};
use crate::probability::Calibration;

/// The most pairs that are scored for one relation. This many take some minutes on two cores.
const MAX_PAIRS: u64 = 100_000_000_000;

/// Triples with their scores, the best first.
type List = Vec<(f32, TripleSample)>;

/// Makes predictions with a trained model. The methods panic on an entity or relation number that the graph does not
/// have.
#[derive(Clone, Debug)]
#[must_use]
pub struct Predictor<'a> {
    graph: &'a Graph,
    sides: Sides<'a>,
    model: &'a Embeddings,
    calibration: Option<&'a Calibration>,
    top: usize,
    is_novel: bool,
    ignores_types: bool,
    candidates: Option<Vec<u32>>,
}

impl<'a> Predictor<'a> {
    /// A predictor that returns the `top` best results of `model`, which was trained on `graph`.
    pub fn new(graph: &'a Graph, model: &'a Embeddings, top: usize) -> Self {
        let sides = Sides::new(graph);
        Self {
            graph,
            sides,
            model,
            calibration: None,
            top,
            is_novel: false,
            ignores_types: false,
            candidates: None,
        }
    }

    /// Gives each prediction a probability.
    pub fn calibrated(self, calibration: impl Into<Option<&'a Calibration>>) -> Self {
        Self { calibration: calibration.into(), ..self }
    }

    /// Leaves out the triples that the graph has as true or as false. Also leaves out self-loops, unless the relation
    /// already has some.
    pub fn novel(self, is_novel: bool) -> Self {
        Self { is_novel, ..self }
    }

    /// Ranks every entity and relation, whether or not the types fit.
    pub fn all_types(self, ignores_types: bool) -> Self {
        Self { ignores_types, ..self }
    }

    /// Ranks only these entities. By default, the candidates are the entities with a type that occurs on that side of
    /// the relation, and those without a type.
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
        let queries: Vec<_> = questions.iter().map(|&question| Query::from(question)).collect();
        let known = KnownTriples::of(self.graph, queries.iter().map(|query| query.relation));
        // Questions with the same candidates share one scan of the candidates, even if their relations differ.
        let mut groups = HashMap::<_, (Vec<_>, Vec<_>)>::default();
        for (number, &query) in queries.iter().enumerate() {
            groups.entry(self.sides.of_answers(query)).or_default().extend([(number, query)]);
        }
        self.predict(
            &known,
            |number| queries[number].reciprocal,
            |model| {
                let mut lists = vec![Vec::new(); queries.len()];
                for (types, (numbers, queries)) in &groups {
                    let blocks =
                        device.scan(model, queries, &self.candidates_of(types), |queries| {
                            let best = vec![TopK::new(self.top); queries.len()];
                            Answers { queries, best, known: self.is_novel.then_some(&known) }
                        })?;
                    for (&number, best) in
                        numbers.iter().zip(blocks.into_iter().flat_map(|block| block.best))
                    {
                        lists[number] = best.into_sorted().collect();
                    }
                }
                Ok(lists)
            },
        )
    }

    /// The best triples of `relation` that the graph lacks, among the entities that occur as its heads and its tails.
    /// Any [`candidates`](Self::candidates()) replace the side that they match better, and need not occur in the
    /// relation.
    pub fn new_pairs(&self, relation: u32) -> Result<Vec<Prediction>> {
        self.new_pairs_with(&Device::default(), relation)
    }

    /// [`new_pairs`](Self::new_pairs) on `device`.
    pub fn new_pairs_with(&self, device: &Device, relation: u32) -> Result<Vec<Prediction>> {
        let known = KnownTriples::of(self.graph, [relation].into_iter());
        let [heads, tails] = self.pair_sides(relation, &known[&relation]);
        if heads.len() as u64 * tails.len() as u64 > MAX_PAIRS {
            return Err(Error::setting(format_args!(
                "{} heads and {} tails make too many pairs to score; name some with --candidates",
                heads.len(),
                tails.len()
            )));
        }
        let queries: Vec<_> =
            heads.into_iter().map(|entity| Query { entity, relation, reciprocal: false }).collect();
        // Both directions of a symmetric pair may be among the best. Keep twice as many, and list only the better.
        let (is_symmetric, most) = (known[&relation].is_symmetric(), self.top.saturating_mul(2));
        let lists = self.predict(
            &known,
            |_| false,
            |model| {
                let answers =
                    |queries| Answers { queries, best: vec![TopK::new(most)], known: Some(&known) };
                let (mut best, mut listed) = (TopK::new(most), HashSet::default());
                for list in device
                    .scan(model, &queries, &tails, answers)?
                    .into_iter()
                    .flat_map(|block| block.best)
                {
                    list.into_sorted()
                        .for_each(|(score, triple)| best.offer(score, || Some(triple)));
                }
                let is_first = |(_, triple): &(f32, TripleSample)| {
                    !is_symmetric
                        || listed
                            .insert([triple.head.min(triple.tail), triple.head.max(triple.tail)])
                };
                Ok(vec![best.into_sorted().filter(is_first).take(self.top).collect()])
            },
        )?;
        Ok(lists.concat())
    }

    /// The heads and the tails among which [`new_pairs`](Self::new_pairs) looks.
    fn pair_sides(&self, relation: u32, known: &KnownTriples) -> [Vec<u32>; 2] {
        let mut sides = [true, false].map(|is_head| known.side(is_head));
        let given = self.candidates.as_ref().map(|candidates| {
            let fit = |side: usize| {
                let of_type = candidates
                    .iter()
                    .filter(|&&entity| self.sides.fits(entity, relation, side == 0));
                let seen =
                    candidates.iter().filter(|entity| sides[side].binary_search(entity).is_ok());
                (of_type.count(), seen.count())
            };
            (usize::from(fit(1) > fit(0)), candidates)
        });
        if self.ignores_types {
            sides.fill(self.sides.entities(&Types::new()));
        }
        if let Some((side, candidates)) = given {
            sides[side].clone_from(candidates);
        }
        sides
    }

    /// The best relations from `head` to `tail`, among those that entities of their types have.
    pub fn relations_between(&self, head: u32, tail: u32) -> Vec<Prediction> {
        let relations = self.fitting_relations(head, tail);
        let known = KnownTriples::of(self.graph, relations.iter().copied());
        let triples = relations.iter().map(|&relation| TripleSample::new(head, relation, tail));
        let wanted: Vec<_> = triples
            .filter(|triple| !self.is_novel || known[&triple.relation].is_new(*triple))
            .collect();
        let mut predictions = self.score(&wanted);
        predictions.sort_by(|a, b| b.score.total_cmp(&a.score));
        predictions.truncate(self.top);
        predictions
    }

    /// If the types fit no relation, all are ranked.
    fn fitting_relations(&self, head: u32, tail: u32) -> Vec<u32> {
        let all = 0..self.graph.labels().relations.len() as u32;
        let fitting: Vec<_> =
            all.clone().filter(|&relation| self.fits(head, relation, tail)).collect();
        if self.ignores_types || fitting.is_empty() { all.collect() } else { fitting }
    }

    fn fits(&self, head: u32, relation: u32, tail: u32) -> bool {
        self.sides.fits(head, relation, true) && self.sides.fits(tail, relation, false)
    }

    /// The entities most similar to `entity`, by default of its own types. The similarity is the cosine of the
    /// embeddings, or the negative Euclidean distance for a model that scores by distance.
    pub fn similar(&self, entity: u32) -> Vec<(u32, f32)> {
        let (own, mut best) = (self.model.entity(entity), TopK::new(self.top));
        for other in self.candidates_of(self.sides.of_entity(entity)) {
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

    fn candidates_of(&self, types: &Types<'_>) -> Vec<u32> {
        let of_types = || {
            if self.ignores_types {
                self.sides.entities(&Types::new())
            } else {
                self.sides.entities(types)
            }
        };
        self.candidates.clone().unwrap_or_else(of_types)
    }
}
