//! Implements the RMSprop optimizer.

use fearless_simd::prelude::*;

use super::kernel::Pass;
use super::{AnyRule, Method, Rates, Rule, Vector};
use crate::base::{Float, Result, fraction, options, positive};

options! {
    /// RMSprop (Tieleman and Hinton 2012; centred as in Graves 2013).
    ///
    /// ```text
    /// g += weight_decay * w
    /// v  = alpha * v + (1 - alpha) * g²
    /// m  = alpha * m + (1 - alpha) * g             (0 unless centered)
    /// b  = momentum * b + g / (√(v - m²) + epsilon)
    /// w -= learning_rate * b
    /// ```
    pub struct RmsProp {
        /// The learning rate, which is roughly the size of each weight's update.
        learning_rate: f64 = 1e-2,
        /// The decay rate of the moving averages.
        alpha: f64 = 0.99,
        /// Added to the denominator to avoid division by zero.
        epsilon: f64 = 1e-8,
        /// The coefficient of the L2 penalty.
        weight_decay: f64 = 0.0,
        /// The momentum factor.
        momentum: f64 = 0.0,
        /// Whether to divide by the gradient's standard deviation, rather than its root mean square.
        centered: bool = false,
    }
}

impl Method for RmsProp {
    const NAME: &str = "rmsprop";

    fn check(&self) -> Result<()> {
        self.rates().momentum(self.momentum).check_ranges()?;
        fraction("alpha", self.alpha)?;
        positive("epsilon", self.epsilon)
    }

    fn rates(&self) -> Rates {
        Rates::with_optional_momentum(self.learning_rate, self.momentum, self.weight_decay)
    }

    fn moments(&self) -> &'static [&'static str] {
        match (self.centered, self.momentum > 0.0) {
            (false, false) => &["square_avg"],
            (true, false) => &["square_avg", "grad_avg"],
            (false, true) => &["square_avg", "momentum_buffer"],
            (true, true) => &["square_avg", "grad_avg", "momentum_buffer"],
        }
    }

    fn rule<T: Float>(&self, rates: Rates, _: u64) -> AnyRule<T> {
        let [rate, momentum, decay] = rates.rounded();
        let [alpha, gain, epsilon] = [self.alpha, 1.0 - self.alpha, self.epsilon].map(T::from_f64);
        let (centered, planes) = (self.centered, self.state_len(1));
        AnyRule::RmsProp(RmsPropRule {
            rate,
            momentum,
            decay,
            alpha,
            gain,
            epsilon,
            centered,
            planes,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RmsPropRule<T> {
    rate: T,
    momentum: T,
    decay: T,
    alpha: T,
    gain: T,
    epsilon: T,
    centered: bool,
    planes: usize,
}

impl<T: Float> RmsPropRule<T> {
    pub(super) fn run(self, pass: Pass<'_, T>) -> u64 {
        match self.planes {
            1 => pass.run::<1>(self),
            2 => pass.run::<2>(self),
            _ => pass.run::<3>(self),
        }
    }
}

impl<T: Float, const N: usize> Rule<T, N> for RmsPropRule<T> {
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        w: Vector<T, S>,
        g: Vector<T, S>,
        state: &mut [Vector<T, S>; N],
    ) -> Vector<T, S> {
        let [v, rest @ ..] = &mut state[..] else { unreachable!("RMSprop has a mean square") };
        let g = w.mul_add(self.decay, g);
        *v = (g * self.gain).mul_add(g, *v * self.alpha);
        let mut variance = *v;
        if let [m, ..] = rest
            && self.centered
        {
            *m = (g - *m).mul_add(self.gain, *m);
            // Rounding can take the variance of a steady gradient below 0.
            variance = m.mul_add(-*m, variance).max(T::default());
        }
        let mut direction = g / (variance.sqrt() + self.epsilon);
        if let [.., b] = rest
            && self.momentum > T::default()
        {
            direction = b.mul_add(self.momentum, direction);
            *b = direction;
        }
        direction.mul_add(-self.rate, w)
    }
}
