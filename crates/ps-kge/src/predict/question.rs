//! What is asked of a model, and what it answers.

use crate::base::{Query, TripleSample};
use crate::graph::Split;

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

/// A triple with what a model says of it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The triple.
    pub triple: TripleSample,
    /// The model's score. Higher is more plausible, but it is not a probability.
    pub score: f32,
    /// The probability that the triple is true, if the predictor is calibrated for its relation.
    pub probability: Option<f64>,
    /// For an ensemble, the share of its members that have the triple in their own list for the same question.
    pub agreement: Option<f64>,
    /// For an ensemble, the standard deviation of its members' scores.
    pub spread: Option<f32>,
    /// The split that contains the triple, if the graph has it.
    pub known: Option<Split>,
    /// Whether the graph's data marks the triple as false.
    pub is_known_false: bool,
}
