//! Implements the FTRL-Proximal optimizer.

use fearless_simd::prelude::*;

use super::{AnyRule, Method, Rates, Rule, Vector};
use crate::base::{Float, Result, non_negative, options, positive};

options! {
    /// FTRL-Proximal (McMahan et al. 2013), which sets rarely useful weights to exactly 0.
    ///
    /// ```text
    /// z += learning_rate * g - (√(n + g²) - √n) * w
    /// n += g²
    /// w  = 0                                       if |z| <= learning_rate * l1, and otherwise
    /// w  = -(z - sign(z) * learning_rate * l1) / (beta + √n + learning_rate * l2)
    /// ```
    ///
    /// This is the paper's algorithm with `z` multiplied by the learning rate. A per-step learning rate replaces only
    /// the `learning_rate` in the first line, so a step with a learning rate of 0 moves no weight. While `n` is 0, `z`
    /// is set to the value that gives the current weight, so a table may start from any values.
    pub struct Ftrl {
        /// The learning rate, α in the paper.
        learning_rate: f64 = 0.1,
        /// Added to the denominator to keep a weight's first updates small; β in the paper.
        beta: f64 = 1.0,
        /// The coefficient of the L1 penalty, relative to the sum of all losses.
        l1: f64 = 0.0,
        /// The coefficient of the L2 penalty, relative to the sum of all losses.
        l2: f64 = 0.0,
    }
}

impl Method for Ftrl {
    const NAME: &str = "ftrl";

    fn check(&self) -> Result<()> {
        self.rates().check_ranges()?;
        positive("beta", self.beta)?;
        non_negative("l1", self.l1)?;
        non_negative("l2", self.l2)
    }

    fn rates(&self) -> Rates {
        Rates::default().learning_rate(self.learning_rate)
    }

    fn moments(&self) -> &'static [&'static str] {
        &["z", "n"]
    }

    fn rule<T: Float>(&self, rates: Rates, _: u64) -> AnyRule<T> {
        let [rate, ..] = rates.values();
        let [rate, threshold, floor] =
            [rate, self.learning_rate * self.l1, self.beta + self.learning_rate * self.l2]
                .map(T::from_f64);
        AnyRule::Ftrl(FtrlRule { rate, threshold, floor })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FtrlRule<T> {
    rate: T,
    threshold: T,
    floor: T,
}

impl<T: Float> Rule<T, 2> for FtrlRule<T> {
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        w: Vector<T, S>,
        g: Vector<T, S>,
        [z, n]: &mut [Vector<T, S>; 2],
    ) -> Vector<T, S> {
        let zero = T::default();
        let implied =
            w.mul_add(-self.floor, -Vector::<T, S>::splat(w.token(), self.threshold).copysign(w));
        *z = (n.simd_eq(zero) & !w.simd_eq(zero)).select(implied, *z);
        let old_root = n.sqrt();
        *n = g.mul_add(g, *n);
        let root = n.sqrt();
        *z = (old_root - root).mul_add(w, g.mul_add(self.rate, *z));
        (z.max(-self.threshold).min(self.threshold) - *z) / (root + self.floor)
    }
}
