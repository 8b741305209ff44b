//! Computes learning rate schedules, whose values callers put into their [`Rates`](crate::optimizer::rates::Rates).

use std::f64::consts::PI;

use crate::base::Step;

/// A learning rate for each step.
///
/// ```
/// use ps_core::{Schedule, Step};
///
/// let schedule = Schedule::cosine(0.1, 0.0, 1000).warm_up(100);
/// assert_eq!(schedule.rate(Step(50)), 0.05);
/// assert_eq!(schedule.rate(Step(100)), 0.1);
/// assert_eq!(schedule.rate(Step(1100)), 0.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    peak: f64,
    warm_up: u64,
    decay: Decay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Decay {
    None,
    Stepwise { factor: f64, period: u64 },
    Cosine { floor: f64, steps: u64 },
}

impl Schedule {
    /// A constant learning rate.
    pub fn constant(rate: f64) -> Self {
        Self { peak: rate, warm_up: 0, decay: Decay::None }
    }

    /// Starts at `rate`, and multiplies the learning rate by `factor` every `period` steps. A `period` of 0 means no
    /// decay.
    pub fn stepwise(rate: f64, factor: f64, period: u64) -> Self {
        Self { decay: Decay::Stepwise { factor, period }, ..Self::constant(rate) }
    }

    /// Falls from `rate` to `floor` along half a cosine of `steps` steps, and stays there.
    pub fn cosine(rate: f64, floor: f64, steps: u64) -> Self {
        Self { decay: Decay::Cosine { floor, steps }, ..Self::constant(rate) }
    }

    /// Adds a linear warm-up from 0 over `steps` steps. The rest of the schedule starts after the warm-up.
    #[must_use]
    pub fn warm_up(self, steps: u64) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// The learning rate at `step`.
    pub fn rate(&self, step: Step) -> f64 {
        let Some(step) = step.0.checked_sub(self.warm_up) else {
            return self.peak * (step.0 as f64 / self.warm_up as f64);
        };
        match self.decay {
            Decay::None => self.peak,
            Decay::Stepwise { factor, period } => {
                self.peak * factor.powf(step.checked_div(period).unwrap_or(0) as f64)
            }
            Decay::Cosine { floor, steps } if step >= steps => floor,
            Decay::Cosine { floor, steps } => {
                floor
                    + (self.peak - floor)
                        * f64::midpoint(1.0, (PI * step as f64 / steps as f64).cos())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates<const N: usize>(schedule: Schedule, steps: [u64; N]) -> [f64; N] {
        steps.map(|step| (schedule.rate(Step(step)) * 1e9).round() / 1e9)
    }

    #[test]
    fn each_shape_has_its_closed_form() {
        assert_eq!(rates(Schedule::constant(2.0).warm_up(4), [0, 1, 4, 99]), [0.0, 0.5, 2.0, 2.0]);
        assert_eq!(rates(Schedule::stepwise(2.0, 0.5, 10), [0, 9, 10, 25]), [2.0, 2.0, 1.0, 0.5]);
        assert_eq!(
            rates(Schedule::cosine(3.0, 1.0, 6), [0, 2, 3, 6, 99]),
            [3.0, 2.5, 2.0, 1.0, 1.0]
        );
    }

    #[test]
    fn lengths_of_zero_give_finite_rates() {
        assert_eq!(rates(Schedule::stepwise(2.0, 0.5, 0), [0, 9]), [2.0, 2.0]);
        assert_eq!(rates(Schedule::cosine(3.0, 1.0, 0), [0, 9]), [1.0, 1.0]);
    }
}
