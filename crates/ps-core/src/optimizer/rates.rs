//! Defines the hyperparameters that may change from step to step.

use super::Optimizer;
use crate::base::{Error, Float, Result, fraction, non_negative};

/// Overrides of the optimizer's hyperparameters for one step, so that schedules can live with the caller. Setting a
/// hyperparameter that the optimizer lacks to anything but 0 is an error.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    /// The learning rate, which may be 0.
    pub learning_rate: Option<f64>,
    /// Adam's `beta1`, or the momentum of an SGD or RMSprop that was created with nonzero momentum.
    pub momentum: Option<f64>,
    /// The weight decay.
    pub weight_decay: Option<f64>,
}

impl Rates {
    /// Sets the learning rate.
    #[must_use]
    pub fn learning_rate(self, learning_rate: f64) -> Self {
        Self { learning_rate: Some(learning_rate), ..self }
    }

    /// Sets the momentum.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum: Some(momentum), ..self }
    }

    /// Sets the weight decay.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }

    /// Takes from `others` whatever is not set here.
    #[must_use]
    pub fn or(self, others: Self) -> Self {
        Self {
            learning_rate: self.learning_rate.or(others.learning_rate),
            momentum: self.momentum.or(others.momentum),
            weight_decay: self.weight_decay.or(others.weight_decay),
        }
    }

    /// Refuses values that are out of range, or that `optimizer` would have to ignore.
    pub(crate) fn check(self, optimizer: &Optimizer) -> Result<()> {
        self.check_ranges()?;
        let own = optimizer.rates();
        for (name, value, own) in [
            ("momentum", self.momentum, own.momentum),
            ("weight_decay", self.weight_decay, own.weight_decay),
        ] {
            if own.is_none() && value.is_some_and(|value| value != 0.0) {
                return Err(Error::invalid(format!(
                    "this {} has no {name}, so a step cannot set it",
                    optimizer.name()
                )));
            }
        }
        Ok(())
    }

    pub(super) fn check_ranges(self) -> Result<()> {
        let [learning_rate, momentum, weight_decay] = self.values();
        non_negative("learning_rate", learning_rate)?;
        fraction("momentum", momentum)?;
        non_negative("weight_decay", weight_decay)
    }

    /// The learning rate, the momentum and the weight decay, with 0 for any that is not set.
    pub(crate) fn values(self) -> [f64; 3] {
        [self.learning_rate, self.momentum, self.weight_decay].map(Option::unwrap_or_default)
    }

    pub(super) fn rounded<T: Float>(self) -> [T; 3] {
        self.values().map(T::from_f64)
    }

    /// The rates of an optimizer whose momentum can be overridden only if it was nonzero at creation.
    pub(super) fn with_optional_momentum(
        learning_rate: f64,
        momentum: f64,
        weight_decay: f64,
    ) -> Self {
        let momentum = Some(momentum).filter(|&momentum| momentum > 0.0);
        Self { momentum, ..Self::default().learning_rate(learning_rate).weight_decay(weight_decay) }
    }
}
