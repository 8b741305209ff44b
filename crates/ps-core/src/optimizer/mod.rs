//! Defines the optimizers, each in a file with its options and update rule. `kernel` runs a rule over a slice, `rates`
//! holds the hyperparameters that a step may override, and `schedule` computes learning rates.

mod adagrad;
mod adam;
mod ftrl;
mod kernel;
mod rates;
mod rmsprop;
mod rowwise;
mod schedule;
mod sgd;

use fearless_simd::{Simd, SimdFloatElement};

pub use self::adagrad::Adagrad;
pub use self::adam::{Adam, AdamW};
pub use self::ftrl::Ftrl;
use self::kernel::Pass;
pub use self::kernel::{Kernel, TILE_LEN};
pub use self::rates::Rates;
pub use self::rmsprop::RmsProp;
pub use self::rowwise::RowwiseAdagrad;
pub use self::schedule::Schedule;
pub use self::sgd::Sgd;
use crate::base::{Float, OptimizerInfo, Result};

/// The interface that each optimizer's struct of options implements.
trait Method {
    const NAME: &str;

    fn check(&self) -> Result<()>;

    /// The optimizer's value for each hyperparameter that a step may override, and `None` for those that it lacks.
    fn rates(&self) -> Rates;

    /// The names of the arrays of optimizer state, in storage order, as `torch.optim` names them.
    fn moments(&self) -> &'static [&'static str];

    fn state_len(&self, weights: usize) -> usize {
        self.moments().len() * weights
    }

    fn initial_state(&self) -> f64 {
        0.0
    }

    /// The update rule for step number `step`. `rates` already has the step's overrides applied.
    fn rule<T: Float>(&self, rates: Rates, step: u64) -> AnyRule<T>;
}

macro_rules! optimizers {
    ($($name:ident as $python:literal),+ $(,)?) => {
        /// How a table turns gradients into new weights.
        ///
        /// Optimizers that also exist in `torch.optim` follow PyTorch's equations and defaults.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Optimizer {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)+
        }

        impl Optimizer {
            /// Every optimizer with its default options, and its description. Part of the advanced layer.
            pub fn all() -> Vec<(Self, OptimizerInfo)> {
                let describe = |python_class, doc, options| OptimizerInfo { python_class, doc, options };
                vec![$(($name::default().into(), describe($python, $name::DOC, $name::OPTIONS)),)+]
            }

            /// The optimizer's name in lower case, which is also its tag in JSON.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$name(_) => $name::NAME,)+ }
            }

            /// Refuses options that are out of range, or that would have no effect.
            pub fn check(&self) -> Result<()> {
                match self { $(Self::$name(method) => method.check(),)+ }
            }

            /// The optimizer's value for each of the [`Rates`] that a step may override, and `None` for those that it
            /// lacks.
            pub fn rates(&self) -> Rates {
                match self { $(Self::$name(method) => method.rates(),)+ }
            }

            /// The names of the arrays of optimizer state, in storage order, as `torch.optim` names them.
            pub fn moments(&self) -> &'static [&'static str] {
                match self { $(Self::$name(method) => method.moments(),)+ }
            }

            /// How many values of optimizer state a slice of `weights` values needs.
            pub fn state_len(&self, weights: usize) -> usize {
                match self { $(Self::$name(method) => method.state_len(weights),)+ }
            }

            pub(crate) fn initial_state_value<T: Float>(&self) -> T {
                T::from_f64(match self { $(Self::$name(method) => method.initial_state(),)+ })
            }

            pub(crate) fn rule<T: Float>(&self, rates: Rates, step: u64) -> AnyRule<T> {
                match self { $(Self::$name(method) => method.rule(rates.or(method.rates()), step),)+ }
            }
        }

        $(
            impl $name {
                /// The optimizer with this learning rate, and defaults for all other options.
                pub fn new(learning_rate: f64) -> Self {
                    Self::default().learning_rate(learning_rate)
                }
            }

            impl From<$name> for Optimizer {
                fn from(options: $name) -> Self {
                    Self::$name(options)
                }
            }
        )+
    };
}

optimizers! {
    Sgd as "SGD",
    Adagrad as "Adagrad",
    RowwiseAdagrad as "RowwiseAdagrad",
    Adam as "Adam",
    AdamW as "AdamW",
    RmsProp as "RMSprop",
    Ftrl as "FTRL",
}

impl Optimizer {
    /// How many values of a tensor of this `shape` one call of a [`Kernel`](crate::Kernel) can take,
    /// and at least 1: a row for row-wise Adagrad, and otherwise a tile.
    pub fn record_len(&self, shape: &[usize]) -> usize {
        match self {
            Self::RowwiseAdagrad(_) => shape.last().map_or(1, |&width| width.max(1)),
            _ => shape.iter().product::<usize>().clamp(1, TILE_LEN),
        }
    }

    /// For each of this optimizer's [moments](Self::moments), the index of the equivalent moment of `earlier`, if any.
    pub(crate) fn moments_from(&self, earlier: &Self) -> Vec<Option<usize>> {
        let is_alike = self.name() == earlier.name()
            || [self, earlier].iter().all(|one| matches!(one, Self::Adam(_) | Self::AdamW(_)));
        let source = |name| earlier.moments().iter().position(|other| is_alike && other == name);
        self.moments().iter().map(source).collect()
    }

    /// The optimizer state of a slice of `weights` values before the first step.
    pub fn initial_state<T: Float>(&self, weights: usize) -> Vec<T> {
        vec![self.initial_state_value(); self.state_len(weights)]
    }
}

/// The native SIMD vector of `T` at the instruction level `S`.
pub(crate) type Vector<T, S> = <T as SimdFloatElement>::Native<S>;

/// The equations of one step, for an optimizer with `N` values of state for each weight.
pub(crate) trait Rule<T: Float, const N: usize>: Copy {
    /// Returns the new weights, and updates the state. Implementations are `#[inline(always)]`.
    fn step<S: Simd>(
        &self,
        w: Vector<T, S>,
        g: Vector<T, S>,
        state: &mut [Vector<T, S>; N],
    ) -> Vector<T, S>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum AnyRule<T> {
    Sgd(sgd::SgdRule<T>),
    Adagrad(adagrad::AdagradRule<T>),
    Rowwise(rowwise::RowwiseRule),
    Adam(adam::AdamRule<T>),
    RmsProp(rmsprop::RmsPropRule<T>),
    Ftrl(ftrl::FtrlRule<T>),
}

impl<T: Float> AnyRule<T> {
    pub(crate) fn run(self, pass: Pass<'_, T>) -> u64 {
        match self {
            Self::Sgd(rule) => rule.run(pass),
            Self::Adagrad(rule) => pass.run(rule),
            Self::Rowwise(rule) => rule.run(pass),
            Self::Adam(rule) => rule.run(pass),
            Self::RmsProp(rule) => rule.run(pass),
            Self::Ftrl(rule) => pass.run(rule),
        }
    }
}
