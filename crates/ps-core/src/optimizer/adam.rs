//! Implements Adam and AdamW, which differ only in how they apply weight decay.

use fearless_simd::prelude::*;

use super::kernel::Pass;
use super::{AnyRule, Method, Rates, Rule, Vector};
use crate::base::{Float, Result, fraction, options, positive};

macro_rules! adam {
    ($(#[doc = $doc:literal])+ $name:ident, $text:literal, weight_decay: $decay:literal, decoupled: $decoupled:literal) => {
        options! {
            $(#[doc = $doc])+
            pub struct $name {
                /// The learning rate, which is roughly the size of each weight's update.
                learning_rate: f64 = 1e-3,
                /// The decay rate of the moving average of the gradient.
                beta1: f64 = 0.9,
                /// The decay rate of the moving average of the squared gradient.
                beta2: f64 = 0.999,
                /// Added to the denominator to avoid division by zero.
                epsilon: f64 = 1e-8,
                /// The weight decay coefficient.
                weight_decay: f64 = $decay,
                /// Whether to use the running maximum of the second moment `v` (Reddi, Kale and Kumar 2018).
                amsgrad: bool = false,
            }
        }

        impl Method for $name {
            const NAME: &str = $text;

            fn check(&self) -> Result<()> {
                fraction("beta1", self.beta1)?;
                fraction("beta2", self.beta2)?;
                positive("epsilon", self.epsilon)?;
                self.rates().check_ranges()
            }

            fn rates(&self) -> Rates {
                Rates::default().learning_rate(self.learning_rate).momentum(self.beta1).weight_decay(self.weight_decay)
            }

            fn moments(&self) -> &'static [&'static str] {
                &["exp_avg", "exp_avg_sq", "max_exp_avg_sq"][..2 + usize::from(self.amsgrad)]
            }

            fn rule<T: Float>(&self, rates: Rates, step: u64) -> AnyRule<T> {
                let [rate, beta1, decay] = rates.values();
                let bias = |beta: f64| 1.0 - beta.powf(step as f64);
                AnyRule::Adam(AdamRule {
                    rate: T::from_f64(rate / bias(beta1)),
                    penalty: T::from_f64(if $decoupled { 0.0 } else { decay }),
                    shrink: T::from_f64(if $decoupled { 1.0 - rate * decay } else { 1.0 }),
                    gain1: T::from_f64(1.0 - beta1),
                    beta2: T::from_f64(self.beta2),
                    gain2: T::from_f64(1.0 - self.beta2),
                    unbias2: T::from_f64(bias(self.beta2).sqrt().recip()),
                    epsilon: T::from_f64(self.epsilon),
                    amsgrad: self.amsgrad,
                })
            }
        }
    };
}

adam! {
    /// Adam (Kingma and Ba 2015).
    ///
    /// ```text
    /// g += weight_decay * w
    /// m  = beta1 * m + (1 - beta1) * g
    /// v  = beta2 * v + (1 - beta2) * g²
    /// w -= learning_rate * (m / (1 - beta1^t)) / (√(v / (1 - beta2^t)) + epsilon)
    /// ```
    ///
    /// `t` counts the table's steps from 1.
    Adam, "adam", weight_decay: 0.0, decoupled: false
}

adam! {
    /// [`Adam`] with decoupled weight decay (Loshchilov and Hutter 2019). In place of an L2 penalty, each step
    /// begins with `w *= 1 - learning_rate * weight_decay`.
    AdamW, "adamw", weight_decay: 0.01, decoupled: true
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AdamRule<T> {
    rate: T,
    penalty: T,
    shrink: T,
    gain1: T,
    beta2: T,
    gain2: T,
    unbias2: T,
    epsilon: T,
    amsgrad: bool,
}

impl<T: Float> AdamRule<T> {
    pub(super) fn run(self, pass: Pass<'_, T>) -> u64 {
        if self.amsgrad { pass.run::<3>(self) } else { pass.run::<2>(self) }
    }
}

impl<T: Float, const N: usize> Rule<T, N> for AdamRule<T> {
    #[inline(always)]
    fn step<S: Simd>(
        &self,
        w: Vector<T, S>,
        g: Vector<T, S>,
        state: &mut [Vector<T, S>; N],
    ) -> Vector<T, S> {
        let [m, v, rest @ ..] = &mut state[..] else { unreachable!("Adam has two moments") };
        let g = w.mul_add(self.penalty, g);
        *m = (g - *m).mul_add(self.gain1, *m);
        *v = (g * self.gain2).mul_add(g, *v * self.beta2);
        let mut square = *v;
        if let [largest] = rest {
            square = square.max(*largest);
            *largest = square;
        }
        (*m / square.sqrt().mul_add(self.unbias2, self.epsilon))
            .mul_add(-self.rate, w * self.shrink)
    }
}
