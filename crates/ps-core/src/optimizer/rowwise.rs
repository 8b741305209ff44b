//! Implements Adagrad with one accumulator for each row.

use super::kernel::Pass;
use super::sgd::SgdRule;
use super::{AnyRule, Method, Rates};
use crate::base::{Float, Result, non_negative, options, positive};
use crate::values::sum_of_squares;

options! {
    /// Adagrad with one accumulator for each row, which nearly halves an embedding table's memory.
    ///
    /// ```text
    /// sum += mean(g²) over the row
    /// w   -= learning_rate * g / (√sum + epsilon)
    /// ```
    ///
    /// The rows of a dense table run along its last dimension. To a [`Kernel`](crate::optimizer::kernel::Kernel), each
    /// slice is one row.
    pub struct RowwiseAdagrad {
        /// The learning rate, which is about the root mean square of a row's first update.
        learning_rate: f64 = 1e-2,
        /// The initial value of the accumulator `sum`.
        initial_accumulator: f64 = 0.0,
        /// Added to the denominator to avoid division by zero.
        epsilon: f64 = 1e-10,
    }
}

impl Method for RowwiseAdagrad {
    const NAME: &str = "rowwise_adagrad";

    fn check(&self) -> Result<()> {
        self.rates().check_ranges()?;
        non_negative("initial_accumulator", self.initial_accumulator)?;
        positive("epsilon", self.epsilon)
    }

    fn rates(&self) -> Rates {
        Rates::default().learning_rate(self.learning_rate)
    }

    fn moments(&self) -> &'static [&'static str] {
        &["sum"]
    }

    fn state_len(&self, _: usize) -> usize {
        1
    }

    fn initial_state(&self) -> f64 {
        self.initial_accumulator
    }

    fn rule<T: Float>(&self, rates: Rates, _: u64) -> AnyRule<T> {
        let [rate, ..] = rates.values();
        AnyRule::Rowwise(RowwiseRule { rate, epsilon: self.epsilon })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RowwiseRule {
    rate: f64,
    epsilon: f64,
}

impl RowwiseRule {
    /// Updates one row in two passes over the gradient. The second pass finds the gradient in the cache.
    pub(super) fn run<T: Float>(self, pass: Pass<'_, T>) -> u64 {
        let [stored] = pass.state else { panic!("the state belongs to another optimizer") };
        let squares = pass.scale.to_f64().powi(2) * sum_of_squares(pass.gradient, pass.level);
        let sum = T::from_f64(stored.to_f64() + squares / pass.gradient.len().max(1) as f64);
        if !sum.to_f64().is_finite() {
            return pass.weights.len() as u64;
        }
        *stored = if sum < T::MIN_POSITIVE { T::default() } else { sum };
        SgdRule::plain(self.rate / (sum.to_f64().sqrt() + self.epsilon))
            .run(Pass { state: &mut [], ..pass })
    }
}
