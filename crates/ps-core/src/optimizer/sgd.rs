//! Stochastic gradient descent.

use fearless_simd::prelude::*;

use super::{Rule, non_negative};
use crate::{Float, Result};

options! {
    /// Stochastic gradient descent: `w -= learning_rate * g`.
    pub struct Sgd {
        /// The length of a step.
        learning_rate: f64 = 1e-3,
    }
}

impl Sgd {
    pub(super) fn check(self) -> Result<()> {
        non_negative("learning_rate", self.learning_rate)
    }

    pub(super) fn rule<T: Float>(self) -> SgdRule<T> {
        SgdRule { rate: T::from_f64(self.learning_rate) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SgdRule<T> {
    rate: T,
}

impl<T: Float> Rule<T, 0> for SgdRule<T> {
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        w: T::Native<S>,
        g: T::Native<S>,
        []: [T::Native<S>; 0],
    ) -> (T::Native<S>, [T::Native<S>; 0]) {
        (g.mul_add(-self.rate, w), [])
    }
}
