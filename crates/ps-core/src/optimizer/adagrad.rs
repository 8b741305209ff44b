//! Adagrad.

use fearless_simd::prelude::*;

use super::{Rule, non_negative, positive};
use crate::{Float, Result};

options! {
    /// Adagrad (Duchi, Hazan and Singer 2011).
    ///
    /// ```text
    /// sum += g²
    /// w   -= learning_rate * g / (√sum + epsilon)
    /// ```
    pub struct Adagrad {
        /// The length of a weight's first step.
        learning_rate: f64 = 1e-2,
        /// Where `sum` starts. Anything above the square of a typical gradient slows learning.
        initial_accumulator: f64 = 0.0,
        /// Keeps the divisor above 0.
        epsilon: f64 = 1e-10,
    }
}

impl Adagrad {
    pub(super) fn check(&self) -> Result<()> {
        non_negative("learning_rate", self.learning_rate)?;
        non_negative("initial_accumulator", self.initial_accumulator)?;
        positive("epsilon", self.epsilon)
    }

    pub(super) fn rule<T: Float>(&self) -> AdagradRule<T> {
        AdagradRule { rate: T::from_f64(self.learning_rate), epsilon: T::from_f64(self.epsilon) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AdagradRule<T> {
    rate: T,
    epsilon: T,
}

impl<T: Float> Rule<T, 1> for AdagradRule<T> {
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        w: T::Native<S>,
        g: T::Native<S>,
        [sum]: [T::Native<S>; 1],
    ) -> (T::Native<S>, [T::Native<S>; 1]) {
        let sum = g.mul_add(g, sum);
        ((g / (sum.sqrt() + self.epsilon)).mul_add(-self.rate, w), [sum])
    }
}
