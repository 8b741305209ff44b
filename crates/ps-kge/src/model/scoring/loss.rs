//! The loss functions, which compare an answer's score with the scores of the negative samples.

use std::fmt;

use fearless_simd::{Level, dispatch};

use super::algebra::sum;
use super::approximations::{exponentiate, softplus, softplus_terms};

/// The loss of one example, whose answer scores `s` and whose `K` negative samples score `nᵢ`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Loss {
    /// `-ln(eˢ / (eˢ + E / K · Σ exp(nᵢ)))`, for `E` entities.
    #[default]
    Softmax,
    /// `Σ max(0, margin + nᵢ - s) / K` (Bordes et al. 2013), with this margin.
    Margin(f32),
    /// `-ln σ(margin + s) - Σ pᵢ ln σ(-margin - nᵢ)` (Sun et al. 2019), with this margin. `p` is the softmax of the
    /// negative samples' scores, and gets no gradient.
    Adversarial(f32),
}

/// One example's loss and gradients.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) loss: f32,
    /// The gradient of the answer's score.
    pub(crate) answer_grad: f32,
    /// The factor that turns the values that [`Loss::terms`] leaves in `scores` into gradients.
    pub(crate) negatives_scale: f32,
}

impl Loss {
    pub(crate) fn margin(self) -> Option<f32> {
        match self {
            Self::Softmax => None,
            Self::Margin(margin) | Self::Adversarial(margin) => Some(margin),
        }
    }

    /// Computes one example's loss, and replaces the negative samples' `scores` by their gradients, up to a common
    /// factor. A masked sample must score -∞. `sampling_correction` is `ln(E / K)`, and `weights` is scratch space.
    pub(crate) fn terms(
        self,
        answer: f32,
        scores: &mut [f32],
        sampling_correction: f32,
        weights: &mut Vec<f32>,
    ) -> Terms {
        match self {
            Self::Softmax => {
                let answer = answer - sampling_correction;
                let (top, wrong) = exponentiate(scores, answer);
                let total = wrong + (answer - top).exp();
                Terms {
                    loss: total.ln() + top - answer,
                    answer_grad: -wrong / total,
                    negatives_scale: total.recip(),
                }
            }
            Self::Margin(margin) => dispatch!(Level::new(), _ => {
                let (bar, share) = (answer - margin, (scores.len() as f32).recip());
                for score in scores.iter_mut() {
                    *score = (*score - bar).max(0.0);
                }
                let loss = share * sum(scores);
                for excess in scores.iter_mut() {
                    *excess = f32::from(*excess > 0.0);
                }
                let violations = sum(scores);
                Terms { loss, answer_grad: -share * violations, negatives_scale: share }
            }),
            Self::Adversarial(margin) => {
                scores[..].clone_into(weights);
                // The weights sum to at least 1, unless every negative sample is masked.
                let share = exponentiate(weights, f32::MIN).1.max(1.0).recip();
                let (own, grad) = softplus(-margin - answer);
                Terms {
                    loss: own + share * softplus_terms(scores, weights, margin),
                    answer_grad: -grad,
                    negatives_scale: share,
                }
            }
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Softmax => f.write_str("softmax"),
            Self::Margin(margin) => write!(f, "margin {margin}"),
            Self::Adversarial(margin) => write!(f, "adversarial with margin {margin}"),
        }
    }
}
