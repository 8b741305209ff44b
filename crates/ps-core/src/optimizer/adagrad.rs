//! Implements the Adagrad optimizer.

use fearless_simd::prelude::*;

use super::{AnyRule, Method, Rates, Rule, Vector};
use crate::base::{Float, Result, non_negative, options, positive};

options! {
    /// Adagrad (Duchi, Hazan and Singer 2011).
    ///
    /// ```text
    /// g   += weight_decay * w
    /// sum += g²
    /// w   -= learning_rate / (1 + (t - 1) * learning_rate_decay) * g / (√sum + epsilon)
    /// ```
    ///
    /// `t` counts the table's steps from 1.
    pub struct Adagrad {
        /// The learning rate, which is about the size of a weight's first update.
        learning_rate: f64 = 1e-2,
        /// How fast the learning rate decays with the table's step count.
        learning_rate_decay: f64 = 0.0,
        /// The coefficient of the L2 penalty.
        weight_decay: f64 = 0.0,
        /// The initial value of the accumulator `sum`. A value above the square of a typical gradient slows learning.
        initial_accumulator: f64 = 0.0,
        /// Added to the denominator to avoid division by zero.
        epsilon: f64 = 1e-10,
    }
}

impl Method for Adagrad {
    const NAME: &str = "adagrad";

    fn check(&self) -> Result<()> {
        self.rates().check_ranges()?;
        non_negative("learning_rate_decay", self.learning_rate_decay)?;
        non_negative("initial_accumulator", self.initial_accumulator)?;
        positive("epsilon", self.epsilon)
    }

    fn rates(&self) -> Rates {
        Rates::default().learning_rate(self.learning_rate).weight_decay(self.weight_decay)
    }

    fn moments(&self) -> &'static [&'static str] {
        &["sum"]
    }

    fn initial_state(&self) -> f64 {
        self.initial_accumulator
    }

    fn rule<T: Float>(&self, rates: Rates, step: u64) -> AnyRule<T> {
        let [rate, _, decay] = rates.values();
        let rate = rate / (1.0 + (step - 1) as f64 * self.learning_rate_decay);
        let [rate, decay, epsilon] = [rate, decay, self.epsilon].map(T::from_f64);
        AnyRule::Adagrad(AdagradRule { rate, decay, epsilon })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AdagradRule<T> {
    rate: T,
    decay: T,
    epsilon: T,
}

impl<T: Float> Rule<T, 1> for AdagradRule<T> {
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        w: Vector<T, S>,
        g: Vector<T, S>,
        [sum]: &mut [Vector<T, S>; 1],
    ) -> Vector<T, S> {
        let g = w.mul_add(self.decay, g);
        *sum = g.mul_add(g, *sum);
        (g / (sum.sqrt() + self.epsilon)).mul_add(-self.rate, w)
    }
}
