//! Says what a predictor leaves out because of types, and where a question does not fit its relation.

use foldhash::HashSet;

use super::{KnownTriples, Predictor, Question};
use crate::base::{Query, TripleSample};
use crate::graph::Types;

impl Predictor<'_> {
    /// Says which entities are not ranked for `questions`, once for each side of a relation.
    pub fn hidden_answers(&self, questions: &[Question]) -> Vec<String> {
        let mut sides = HashSet::default();
        let queries = questions.iter().map(|&question| Query::from(question));
        let note = |query: Query| {
            let (side, relation) = (
                side_name(query.reciprocal),
                &self.graph.labels().relations[query.relation as usize],
            );
            Some(format!(
                "as {side}s of {relation:?}, {}",
                self.hidden(self.sides.of_answers(query))?
            ))
        };
        queries
            .filter(|query| sides.insert((query.relation, query.reciprocal)))
            .filter_map(note)
            .collect()
    }

    /// Says which entities [`similar`](Self::similar) leaves out.
    pub fn hidden_neighbours(&self, entity: u32) -> Option<String> {
        self.hidden(self.sides.of_entity(entity))
    }

    /// Says which entities [`new_pairs`](Self::new_pairs) leaves out.
    pub fn hidden_pairs(&self, relation: u32) -> Option<String> {
        let [heads, tails] = self.pair_counts(relation);
        (!self.ignores_types && heads.min(tails) < self.model.entity_count()).then(|| {
            format!(
                "only pairs of {heads} heads and {tails} tails are ranked, as by default an entity must already be on its side of {:?}; \
                 --candidates names others, and --all-types ranks all",
                self.graph.labels().relations[relation as usize]
            )
        })
    }

    /// The numbers of heads and of tails that [`new_pairs`](Self::new_pairs) combines.
    pub(crate) fn pair_counts(&self, relation: u32) -> [usize; 2] {
        let known = KnownTriples::of(self.graph, [relation].into_iter());
        self.pair_sides(relation, &known[&relation]).map(|side| side.len())
    }

    /// Says which relations [`relations_between`](Self::relations_between) leaves out, or that none fits.
    pub fn hidden_relations(&self, head: u32, tail: u32) -> Option<String> {
        let (labels, ranked) = (self.graph.labels(), self.fitting_relations(head, tail));
        let [from, to] =
            [head, tail].map(|entity| labels.entity_type(entity).unwrap_or("any type"));
        if !ranked.iter().any(|&relation| self.fits(head, relation, tail)) {
            return Some(format!(
                "the graph has no relation from {from} to {to}, so these scores mean little"
            ));
        }
        let hidden = labels.relations.len() - ranked.len();
        (hidden > 0).then(|| {
            format!("only relations from {from} to {to} are ranked; --all-types ranks the other {hidden} too")
        })
    }

    /// Says so if the given entity of `question` has no type that is ever on its side of the relation.
    pub fn misfit(&self, question: Question) -> Option<String> {
        let (Query { entity, relation, reciprocal }, labels) =
            (question.into(), self.graph.labels());
        (!self.sides.fits(entity, relation, !reciprocal)).then(|| {
            format!(
                "{} has the type {}, which is never a {} of {:?}",
                labels.describe(entity),
                labels.entity_type(entity).unwrap_or_default(),
                side_name(!reciprocal),
                labels.relations[relation as usize]
            )
        })
    }

    /// [`misfit`](Self::misfit) for the head of `triple`, or else for its tail.
    pub fn misfit_of(&self, TripleSample { head, relation, tail }: TripleSample) -> Option<String> {
        self.misfit(Question::Tail { head, relation })
            .or_else(|| self.misfit(Question::Head { relation, tail }))
    }

    fn hidden(&self, types: &Types<'_>) -> Option<String> {
        const LISTED: usize = 5;
        let ranked = self.candidates_of(types).len();
        let hidden = self.model.entity_count() - ranked;
        let listed: Vec<_> = types
            .iter()
            .copied()
            .take(LISTED)
            .chain((types.len() > LISTED).then_some("…"))
            .collect();
        (hidden > 0 && self.candidates.is_none()).then(|| {
            format!("only the {ranked} entities of type {} are ranked; --all-types ranks the other {hidden} too", listed.join(" or "))
        })
    }
}

fn side_name(is_head: bool) -> &'static str {
    if is_head { "head" } else { "tail" }
}
