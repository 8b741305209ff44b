//! Adam.

use fearless_simd::prelude::*;

use super::{Rule, fraction, non_negative, positive};
use crate::{Float, Result};

options! {
    /// Adam (Kingma and Ba 2015), where `t` counts the table's steps from 1.
    ///
    /// ```text
    /// m  = beta1 * m + (1 - beta1) * g
    /// v  = beta2 * v + (1 - beta2) * g²
    /// w -= learning_rate * (m / (1 - beta1^t)) / (√(v / (1 - beta2^t)) + epsilon)
    /// ```
    pub struct Adam {
        /// The rough length of a step.
        learning_rate: f64 = 1e-3,
        /// How much of the mean gradient each step keeps.
        beta1: f64 = 0.9,
        /// How much of the mean squared gradient each step keeps.
        beta2: f64 = 0.999,
        /// Keeps the divisor above 0.
        epsilon: f64 = 1e-8,
    }
}

impl Adam {
    pub(super) fn check(&self) -> Result<()> {
        non_negative("learning_rate", self.learning_rate)?;
        fraction("beta1", self.beta1)?;
        fraction("beta2", self.beta2)?;
        positive("epsilon", self.epsilon)
    }

    pub(super) fn rule<T: Float>(&self, step: u64) -> AdamRule<T> {
        let bias = |beta: f64| 1.0 - beta.powf(step as f64);
        AdamRule {
            rate: T::from_f64(self.learning_rate / bias(self.beta1)),
            gain1: T::from_f64(1.0 - self.beta1),
            beta2: T::from_f64(self.beta2),
            gain2: T::from_f64(1.0 - self.beta2),
            unbias2: T::from_f64(bias(self.beta2).sqrt().recip()),
            epsilon: T::from_f64(self.epsilon),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AdamRule<T> {
    rate: T,
    gain1: T,
    beta2: T,
    gain2: T,
    unbias2: T,
    epsilon: T,
}

impl<T: Float> Rule<T, 2> for AdamRule<T> {
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        w: T::Native<S>,
        g: T::Native<S>,
        [m, v]: [T::Native<S>; 2],
    ) -> (T::Native<S>, [T::Native<S>; 2]) {
        let m = (g - m).mul_add(self.gain1, m);
        let v = (g * self.gain2).mul_add(g, v * self.beta2);
        let divisor = v.sqrt().mul_add(self.unbias2, self.epsilon);
        ((m / divisor).mul_add(-self.rate, w), [m, v])
    }
}
