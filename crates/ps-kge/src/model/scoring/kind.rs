//! What tells one model from another, and the list of them.

use std::fmt;
use std::str::FromStr;

use ps_core::RowInit;

use super::Metric;
use super::complex::ComplEx;
use super::distmult::DistMult;
use super::rotate::RotatE;
use super::transe::TransE;
use crate::base::Error;

/// A model turns an entity and a relation into a query, and scores each candidate by a metric.
pub(crate) trait Scoring: Sync {
    /// How a query is compared with an entity's row.
    fn metric(&self) -> Metric;

    /// How an entity and a relation make a query.
    fn composition(&self) -> Composition {
        Composition::Product
    }

    /// Whether an entity's row is real parts and then imaginary parts.
    fn is_complex(&self) -> bool;

    fn query(&self, out: &mut [f32], entity: &[f32], link: &[f32]);

    /// Adds what `slope`, the gradient of the query, means for the two rows that made it.
    fn backward(&self, slope: &[f32], entity: Row<'_>, link: Row<'_>);

    /// How entities' rows start, and the rate that suits that.
    fn start(&self, seed: u64) -> (RowInit, f64);

    /// Whether a relation's row is one angle for each complex number. Angles are not penalised.
    fn has_phases(&self) -> bool {
        false
    }
}

/// What is done with each number of an entity and the same number of a relation. An angle counts as the
/// complex number of modulus 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Composition {
    Product,
    Sum,
}

/// Values, and the place for their gradients: of one row, or of several.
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

    /// Row `number` of those of this `width`.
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

/// A scoring function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ModelKind {
    /// `Re(Σ head · relation · conj(tail))` (Trouillon et al. 2016).
    #[default]
    ComplEx,
    /// `Σ head · relation · tail` (Yang et al. 2015).
    DistMult,
    /// `-4 ‖head + relation - tail‖₂` (Bordes et al. 2013).
    TransE,
    /// `-‖head + relation - tail‖₁ / 3`.
    TransEL1,
    /// `-4 ‖head · exp(i · relation) - tail‖₂` (Sun et al. 2019, with the Euclidean norm).
    RotatE,
}

impl ModelKind {
    /// Every one.
    pub const ALL: &[Self] =
        &[Self::ComplEx, Self::DistMult, Self::TransE, Self::TransEL1, Self::RotatE];

    /// Its name on the command line and in files.
    pub fn name(self) -> &'static str {
        self.entry().0
    }

    /// The floats in a relation's row, if an entity's has `dim`.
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
        Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name)).ok_or_else(
            || {
                let names: Vec<_> = Self::ALL.iter().map(|kind| kind.name()).collect();
                Error::setting(format!(
                    "there is no model called {name:?}; choose one of {}",
                    names.join(", ")
                ))
            },
        )
    }
}
