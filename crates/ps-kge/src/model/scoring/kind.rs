//! The trait that each scoring function implements, and the implementation and names of each [`ModelKind`].

use std::fmt;
use std::str::FromStr;

use ps_core::RowInit;

use super::Metric;
use super::complex::ComplEx;
use super::distmult::DistMult;
use super::rotate::RotatE;
use super::transe::TransE;
use crate::base::{Error, ModelKind};

/// A scoring function. It composes an entity and a relation into a query vector, and scores each candidate against the
/// query by a metric.
pub(crate) trait Scoring: Sync {
    /// How a query is compared with a candidate's embedding.
    fn metric(&self) -> Metric;

    /// How an entity and a relation are composed into a query.
    fn composition(&self) -> Composition {
        Composition::Product
    }

    /// Whether an entity's embedding is complex, with its real parts before its imaginary parts.
    fn is_complex(&self) -> bool {
        false
    }

    /// Writes the query vector of an entity and a relation to `out`.
    fn query(&self, out: &mut [f32], entity: &[f32], relation: &[f32]);

    /// Backpropagates `grad`, the gradient of the query, and adds the results to the entity's and the relation's
    /// gradients.
    fn backward(&self, grad: &[f32], entity: Row<'_>, relation: Row<'_>);

    /// The initializer of the embeddings, and the default learning rate that suits it.
    fn defaults(&self, seed: u64) -> (RowInit, f64) {
        match self.metric() {
            Metric::Dot => (RowInit::Normal { deviation: 1e-3, seed }, 0.1),
            Metric::L2 | Metric::L1 => (RowInit::Normal { deviation: 0.05, seed }, 0.05),
        }
    }

    /// Whether a relation's row holds one angle for each complex component. Angles are not regularized.
    fn has_phases(&self) -> bool {
        false
    }
}

/// The elementwise operation that composes an entity and a relation. An angle stands for a unit complex number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Composition {
    Product,
    Sum,
}

/// One or more rows of values, with the buffer for their gradients.
#[derive(Debug)]
pub(crate) struct Row<'a> {
    pub(crate) values: &'a [f32],
    pub(crate) gradients: &'a mut [f32],
}

impl Row<'_> {
    pub(crate) fn split_at(self, floats: usize) -> (Self, Self) {
        let (values, other_values) = self.values.split_at(floats);
        let (gradients, other_gradients) = self.gradients.split_at_mut(floats);
        (Self { values, gradients }, Self { values: other_values, gradients: other_gradients })
    }

    /// The row at index `number`, where each row has `width` floats.
    pub(crate) fn row(&mut self, number: usize, width: usize) -> Row<'_> {
        let range = number * width..(number + 1) * width;
        Row { values: &self.values[range.clone()], gradients: &mut self.gradients[range] }
    }

    pub(crate) fn prefetch(&self) {
        ps_core::advanced::prefetch::row(self.values);
        ps_core::advanced::prefetch::row(self.gradients);
    }

    pub(crate) fn reborrow(&mut self) -> Row<'_> {
        Row { values: self.values, gradients: self.gradients }
    }
}

impl ModelKind {
    /// Every scoring function.
    pub const ALL: &[Self] =
        &[Self::ComplEx, Self::DistMult, Self::TransE, Self::TransEL1, Self::RotatE];

    /// The name on the command line and in files.
    pub fn name(self) -> &'static str {
        self.entry().0
    }

    /// The number of floats in a relation's embedding, if an entity's has `dim`.
    pub fn relation_dim(self, dim: usize) -> usize {
        if self.scoring().has_phases() { dim / 2 } else { dim }
    }

    pub(crate) fn scoring(self) -> &'static dyn Scoring {
        self.entry().2
    }

    fn entry(self) -> (&'static str, &'static str, &'static dyn Scoring) {
        match self {
            Self::ComplEx => ("complex", "ComplEx", &ComplEx),
            Self::DistMult => ("distmult", "DistMult", &DistMult),
            Self::TransE => ("transe", "TransE", &TransE(Metric::L2)),
            Self::TransEL1 => ("transe-l1", "TransE with L1", &TransE(Metric::L1)),
            Self::RotatE => ("rotate", "RotatE", &RotatE),
        }
    }
}

impl fmt::Display for ModelKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.entry().1)
    }
}

impl FromStr for ModelKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let names = Self::ALL.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ");
            Error::setting(format!("there is no model called {name:?}; choose one of {names}"))
        })
    }
}
