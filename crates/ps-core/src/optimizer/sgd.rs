//! Implements stochastic gradient descent, with optional momentum.

use fearless_simd::prelude::*;

use super::kernel::Pass;
use super::{AnyRule, Method, Rates, Rule, Vector};
use crate::base::{Error, Float, Result, fraction, options};

options! {
    /// Stochastic gradient descent, with the momentum of Sutskever et al. 2013 in PyTorch's form. A step can override
    /// the momentum only if the optimizer was created with nonzero momentum.
    ///
    /// ```text
    /// g += weight_decay * w
    /// b  = momentum * b + (1 - dampening) * g      (at the table's first step, b = g)
    /// w -= learning_rate * b                       (with nesterov, g + momentum * b)
    /// ```
    pub struct Sgd {
        /// The learning rate.
        learning_rate: f64 = 1e-3,
        /// The momentum factor. With 0 there is no optimizer state, and each update follows the gradient.
        momentum: f64 = 0.0,
        /// The fraction of each gradient that is left out of the momentum buffer. Requires momentum.
        dampening: f64 = 0.0,
        /// The coefficient of the L2 penalty.
        weight_decay: f64 = 0.0,
        /// Whether to use Nesterov momentum. Requires momentum, and no dampening.
        nesterov: bool = false,
    }
}

impl Method for Sgd {
    const NAME: &str = "sgd";

    fn check(&self) -> Result<()> {
        self.rates().momentum(self.momentum).check_ranges()?;
        fraction("dampening", self.dampening)?;
        if self.momentum == 0.0 && (self.nesterov || self.dampening > 0.0) {
            return Err(Error::invalid(
                "momentum must be above 0 for nesterov or dampening to act",
            ));
        }
        if self.nesterov && self.dampening > 0.0 {
            return Err(Error::invalid("dampening must be 0 with nesterov"));
        }
        Ok(())
    }

    fn rates(&self) -> Rates {
        Rates::with_optional_momentum(self.learning_rate, self.momentum, self.weight_decay)
    }

    fn moments(&self) -> &'static [&'static str] {
        if self.momentum > 0.0 { &["momentum_buffer"] } else { &[] }
    }

    fn rule<T: Float>(&self, rates: Rates, step: u64) -> AnyRule<T> {
        let [rate, momentum, decay] = rates.rounded();
        let gain = T::from_f64(if step == 1 { 1.0 } else { 1.0 - self.dampening });
        AnyRule::Sgd(SgdRule {
            rate,
            momentum,
            decay,
            gain,
            nesterov: self.nesterov,
            has_state: self.momentum > 0.0,
        })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SgdRule<T> {
    rate: T,
    momentum: T,
    decay: T,
    gain: T,
    nesterov: bool,
    has_state: bool,
}

impl<T: Float> SgdRule<T> {
    pub(super) fn plain(rate: f64) -> Self {
        Self { rate: T::from_f64(rate), ..Self::default() }
    }

    pub(super) fn run(self, pass: Pass<'_, T>) -> u64 {
        if self.has_state { pass.run::<1>(self) } else { pass.run::<0>(self) }
    }
}

impl<T: Float, const N: usize> Rule<T, N> for SgdRule<T> {
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        w: Vector<T, S>,
        g: Vector<T, S>,
        state: &mut [Vector<T, S>; N],
    ) -> Vector<T, S> {
        let mut g = w.mul_add(self.decay, g);
        // A step without momentum leaves the buffer alone, as in PyTorch.
        if let [b] = &mut state[..]
            && self.momentum > T::default()
        {
            *b = g.mul_add(self.gain, *b * self.momentum);
            g = if self.nesterov { b.mul_add(self.momentum, g) } else { *b };
        }
        g.mul_add(-self.rate, w)
    }
}
