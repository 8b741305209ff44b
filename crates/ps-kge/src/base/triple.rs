//! A triple, and the two link-prediction queries that it answers.

use bytemuck::{Pod, Zeroable};

/// The names of the three parts of a triple, for messages.
pub(crate) const ROLES: [&str; 3] = ["head", "relation", "tail"];

/// For each entity and for each relation of one graph, its number in another, if it has one.
pub(crate) type Numbers = [Vec<Option<u32>>; 2];

/// At most `most` of `triples`, evenly spaced.
pub(crate) fn evenly_spaced(triples: &[TripleSample], most: usize) -> Vec<TripleSample> {
    let count = triples.len().min(most);
    (0..count).map(|number| triples[number * triples.len() / count]).collect()
}

/// One triple, with its entities and its relation as numbers counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct TripleSample {
    /// The subject entity.
    pub head: u32,
    /// The relation from the head to the tail.
    pub relation: u32,
    /// The object entity.
    pub tail: u32,
}

impl TripleSample {
    /// The triple `head relation tail`.
    pub fn new(head: u32, relation: u32, tail: u32) -> Self {
        Self { head, relation, tail }
    }

    pub(crate) fn renumbered(self, [entities, relations]: &Numbers) -> Option<Self> {
        Some(Self::new(
            entities[self.head as usize]?,
            relations[self.relation as usize]?,
            entities[self.tail as usize]?,
        ))
    }

    /// The tail query and the head query of this triple, each with its answer.
    pub(crate) fn queries(self) -> [(Query, u32); 2] {
        let Self { head, relation, tail } = self;
        [
            (Query { entity: head, relation, reciprocal: false }, tail),
            (Query { entity: tail, relation, reciprocal: true }, head),
        ]
    }
}

/// A link-prediction query: which entities complete a triple? A head query uses the reciprocal relation, which has its
/// own embedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Query {
    pub(crate) entity: u32,
    pub(crate) relation: u32,
    pub(crate) reciprocal: bool,
}

impl Query {
    pub(crate) fn with_answer(self, answer: u32) -> TripleSample {
        let (head, tail) =
            if self.reciprocal { (answer, self.entity) } else { (self.entity, answer) };
        TripleSample::new(head, self.relation, tail)
    }
}
