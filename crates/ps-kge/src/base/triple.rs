//! One triple, and the two questions that it answers.

use bytemuck::{Pod, Zeroable};

/// One triple, with its entities and its relation as numbers counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct TripleSample {
    /// The entity that the triple is about.
    pub head: u32,
    /// How the two are related.
    pub relation: u32,
    /// The other entity.
    pub tail: u32,
}

impl TripleSample {
    /// The triple `head relation tail`.
    pub fn new(head: u32, relation: u32, tail: u32) -> Self {
        Self { head, relation, tail }
    }

    /// The question for its tail and the question for its head, each with its answer.
    pub(crate) fn both_ways(self) -> [(Query, u32); 2] {
        let Self { head, relation, tail } = self;
        [
            (Query { entity: head, relation, reciprocal: false }, tail),
            (Query { entity: tail, relation, reciprocal: true }, head),
        ]
    }
}

/// Asks which entities complete a triple. Asking for a head uses the relation's reciprocal, which has
/// an embedding of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
