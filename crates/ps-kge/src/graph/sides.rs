//! Knows which types of entities occur on each side of each relation.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::Graph;
use crate::base::{Query, TripleSample, split_types};

/// A set of types. The empty set admits every entity.
pub(crate) type Types<'a> = BTreeSet<&'a str>;

/// The types of the heads and of the tails of each relation. A type that every typed entity has tells nothing, and is
/// left out.
#[derive(Clone, Debug)]
pub(crate) struct Sides<'a> {
    /// The distinct sets of types that entities have.
    classes: Vec<Types<'a>>,
    /// Each entity's place in `classes`.
    class_of: Vec<u32>,
    /// For each relation, the types of its tails and of its heads, which are the answers to its two queries.
    answers: Vec<[Types<'a>; 2]>,
}

impl<'a> Sides<'a> {
    pub(crate) fn new(graph: &'a Graph) -> Self {
        let (labels, mut classes, mut numbers) =
            (graph.labels(), Vec::<Types<'_>>::new(), HashMap::default());
        let class = |entity| {
            let types = labels.entity_type(entity).unwrap_or_default();
            *numbers.entry(types).or_insert_with(|| {
                classes.push(split_types(types).collect());
                classes.len() as u32 - 1
            })
        };
        let class_of: Vec<_> = (0..labels.entities.len() as u32).map(class).collect();
        let typed = classes.iter().filter(|class| !class.is_empty()).cloned();
        let universal = typed.reduce(|all, class| &all & &class).unwrap_or_default();
        for class in &mut classes {
            class.retain(|kind| !universal.contains(kind));
        }

        let (mut answers, mut seen) =
            (vec![<[Types<'_>; 2]>::default(); labels.relations.len()], HashSet::default());
        for (query, answer) in
            graph.triples().take_while(|_| classes.len() > 1).flat_map(TripleSample::queries)
        {
            let class = class_of[answer as usize];
            if seen.insert((query.relation, query.reciprocal, class)) {
                answers[query.relation as usize][usize::from(query.reciprocal)]
                    .extend(&classes[class as usize]);
            }
        }
        Self { classes, class_of, answers }
    }

    /// The types of the known answers to queries like `query`.
    pub(crate) fn of_answers(&self, query: Query) -> &Types<'a> {
        &self.answers[query.relation as usize][usize::from(query.reciprocal)]
    }

    pub(crate) fn of_entity(&self, entity: u32) -> &Types<'a> {
        &self.classes[self.class_of[entity as usize] as usize]
    }

    /// Whether `entity` has one of `types`. An entity without a type may have any.
    pub(crate) fn admits(&self, types: &Types<'_>, entity: u32) -> bool {
        let own = self.of_entity(entity);
        types.is_empty() || own.is_empty() || own.iter().any(|kind| types.contains(kind))
    }

    /// Every entity that [`admits`](Self::admits) lets in, in ascending order.
    pub(crate) fn entities(&self, types: &Types<'_>) -> Vec<u32> {
        (0..self.class_of.len() as u32).filter(|&entity| self.admits(types, entity)).collect()
    }

    /// Whether `entity` is of a type that occurs as a head of `relation`, or else as a tail.
    pub(crate) fn fits(&self, entity: u32, relation: u32, as_head: bool) -> bool {
        self.admits(&self.answers[relation as usize][usize::from(as_head)], entity)
    }
}
