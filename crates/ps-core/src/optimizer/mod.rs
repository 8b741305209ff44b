//! The optimizers: their options, and the rule that each applies to one vector of weights.

mod adagrad;
mod adam;
mod sgd;

use fearless_simd::Simd;

pub use self::adagrad::Adagrad;
pub use self::adam::Adam;
pub use self::sgd::Sgd;
use crate::kernel::Pass;
use crate::{Error, Float, Result};

/// How a table turns gradients into new weights. Equations and defaults are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Optimizer {
    /// See [`Sgd`].
    Sgd(Sgd),
    /// See [`Adagrad`].
    Adagrad(Adagrad),
    /// See [`Adam`].
    Adam(Adam),
}

impl Optimizer {
    /// The optimizer's name, in lower case.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Sgd(_) => "sgd",
            Self::Adagrad(_) => "adagrad",
            Self::Adam(_) => "adam",
        }
    }

    /// How many values of state a slice of `weights` values needs.
    pub fn state_len(&self, weights: usize) -> usize {
        match self {
            Self::Sgd(_) => 0,
            Self::Adagrad(_) => weights,
            Self::Adam(_) => 2 * weights,
        }
    }

    /// The state of a slice of `weights` values before its first step.
    pub fn initial_state<T: Float>(&self, weights: usize) -> Vec<T> {
        vec![self.initial_state_value(); self.state_len(weights)]
    }

    /// Refuses options that are out of range.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Sgd(sgd) => sgd.check(),
            Self::Adagrad(adagrad) => adagrad.check(),
            Self::Adam(adam) => adam.check(),
        }
    }

    pub(crate) fn initial_state_value<T: Float>(&self) -> T {
        match self {
            Self::Adagrad(adagrad) => T::from_f64(adagrad.initial_accumulator),
            _ => T::default(),
        }
    }

    pub(crate) fn rule<T: Float>(&self, step: u64) -> AnyRule<T> {
        match self {
            Self::Sgd(sgd) => AnyRule::Sgd(sgd.rule()),
            Self::Adagrad(adagrad) => AnyRule::Adagrad(adagrad.rule()),
            Self::Adam(adam) => AnyRule::Adam(adam.rule(step)),
        }
    }
}

macro_rules! optimizers {
    ($($name:ident),+) => {$(
        impl $name {
            /// This learning rate, and the default for everything else.
            pub fn new(learning_rate: f64) -> Self {
                Self::default().learning_rate(learning_rate)
            }
        }

        impl From<$name> for Optimizer {
            fn from(options: $name) -> Self {
                Self::$name(options)
            }
        }
    )+};
}

optimizers!(Sgd, Adagrad, Adam);

/// The equations of one step, for an optimizer with `N` values of state for each weight.
pub(crate) trait Rule<T: Float, const N: usize>: Copy {
    /// Returns the new weights and state. Implementations are `#[inline(always)]`.
    fn step<S: Simd>(
        &self,
        weight: T::Native<S>,
        gradient: T::Native<S>,
        state: [T::Native<S>; N],
    ) -> (T::Native<S>, [T::Native<S>; N]);
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum AnyRule<T> {
    Sgd(sgd::SgdRule<T>),
    Adagrad(adagrad::AdagradRule<T>),
    Adam(adam::AdamRule<T>),
}

impl<T: Float> AnyRule<T> {
    pub(crate) fn run(self, pass: Pass<'_, T>) -> u64 {
        match self {
            Self::Sgd(rule) => pass.run(rule),
            Self::Adagrad(rule) => pass.run(rule),
            Self::Adam(rule) => pass.run(rule),
        }
    }
}

/// The checks below use the range of `f32`, since the same options may serve a table of either type.
pub(crate) fn non_negative(name: &str, value: f64) -> Result<()> {
    require(name, value, (0.0..=f32::MAX.into()).contains(&value), "finite and at least 0")
}

pub(crate) fn positive(name: &str, value: f64) -> Result<()> {
    let range = f64::from(f32::MIN_POSITIVE)..=f32::MAX.into();
    require(name, value, range.contains(&value), "finite and above 0")
}

fn fraction(name: &str, value: f64) -> Result<()> {
    require(name, value, (0.0..1.0).contains(&value), "at least 0 and below 1")
}

fn require(name: &str, value: f64, holds: bool, range: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::invalid(format!("{name} must be {range}, got {value:?}")))
    }
}
