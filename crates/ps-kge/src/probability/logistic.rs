//! Fits a logistic regression with an offset for each relation, by Newton's method.

use super::evidence::{FEATURES, log_add};

/// The features and a constant 1.
const TERMS: usize = FEATURES + 1;
/// The precisions of the normal priors on the weights of standardized features, and on the relations' offsets. They keep
/// the fit finite where the triples are few or separable.
const WEIGHT_PRECISION: f64 = 0.5;
const OFFSET_PRECISION: f64 = 1.0;
const MAX_STEPS: usize = 50;

/// A triple whose truth is known.
pub(super) struct Example {
    pub(super) features: [f64; FEATURES],
    pub(super) relation: usize,
    pub(super) is_true: bool,
    pub(super) weight: f64,
}

pub(super) fn sigmoid(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

/// The weights of the features, and the whole constant term of each of the `relations`.
pub(super) fn fit(mut examples: Vec<Example>, relations: usize) -> ([f64; FEATURES], Vec<f64>) {
    let count = examples.len() as f64;
    let mean = |value: &dyn Fn(&Example) -> f64| examples.iter().map(value).sum::<f64>() / count;
    let means: [_; FEATURES] = std::array::from_fn(|k| mean(&|example| example.features[k]));
    let deviations: [_; FEATURES] = std::array::from_fn(|k| {
        mean(&|example| (example.features[k] - means[k]).powi(2)).sqrt().max(1e-6)
    });
    for example in &mut examples {
        example.features =
            std::array::from_fn(|k| (example.features[k] - means[k]) / deviations[k]);
    }
    let mut fit = Fit { weights: [0.0; TERMS], offsets: vec![0.0; relations] };
    for _ in 0..MAX_STEPS {
        let (step, loss) = (fit.newton_step(&examples), fit.loss(&examples));
        let mut tries = (0..20).map(|halvings| fit.minus(&step, 0.5_f64.powi(halvings)));
        let Some(better) = tries.find(|other| other.loss(&examples) < loss - 1e-9) else { break };
        fit = better;
    }
    let weights: [_; FEATURES] = std::array::from_fn(|k| fit.weights[k] / deviations[k]);
    let constant = fit.weights[FEATURES] - dot(&weights, &means);
    (weights, fit.offsets.iter().map(|offset| offset + constant).collect())
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

struct Fit {
    weights: [f64; TERMS],
    offsets: Vec<f64>,
}

impl Fit {
    fn logit(&self, example: &Example) -> f64 {
        dot(&self.weights, &example.features)
            + self.weights[FEATURES]
            + self.offsets[example.relation]
    }

    fn loss(&self, examples: &[Example]) -> f64 {
        let misfit = |example: &Example| {
            let logit = self.logit(example);
            example.weight * log_add(0.0, if example.is_true { -logit } else { logit })
        };
        let prior = WEIGHT_PRECISION * dot(&self.weights, &self.weights)
            + OFFSET_PRECISION * dot(&self.offsets, &self.offsets);
        examples.iter().map(misfit).sum::<f64>() + prior / 2.0
    }

    fn minus(&self, step: &Self, length: f64) -> Self {
        Self {
            weights: std::array::from_fn(|k| self.weights[k] - length * step.weights[k]),
            offsets: self
                .offsets
                .iter()
                .zip(&step.offsets)
                .map(|(own, step)| own - length * step)
                .collect(),
        }
    }

    /// Each example has one offset, so their block of the Hessian is diagonal, and they are eliminated first.
    fn newton_step(&self, examples: &[Example]) -> Self {
        // Each row has its part of the Hessian, and then of the gradient. An offset also has its own curvature.
        let mut rows = [[0.0; TERMS + 1]; TERMS];
        for (k, row) in rows.iter_mut().enumerate() {
            (row[k], row[TERMS]) = (WEIGHT_PRECISION, WEIGHT_PRECISION * self.weights[k]);
        }
        let offset_row = |offset: &f64| {
            (
                OFFSET_PRECISION,
                std::array::from_fn(|k| if k == TERMS { OFFSET_PRECISION * offset } else { 0.0 }),
            )
        };
        let mut offset_rows: Vec<(f64, [f64; TERMS + 1])> =
            self.offsets.iter().map(offset_row).collect();
        for example in examples {
            let probability = sigmoid(self.logit(example));
            let terms: [_; TERMS] =
                std::array::from_fn(|k| example.features.get(k).copied().unwrap_or(1.0));
            let curvature = example.weight * probability * (1.0 - probability);
            let slope = example.weight * (probability - f64::from(example.is_true));
            let row = std::array::from_fn(|k| terms.get(k).map_or(slope, |term| curvature * term));
            rows.iter_mut().zip(terms).for_each(|(own, term)| add_scaled(own, term, &row));
            let (own_curvature, own) = &mut offset_rows[example.relation];
            *own_curvature += curvature;
            add_scaled(own, 1.0, &row);
        }
        for (curvature, row) in &offset_rows {
            rows.iter_mut()
                .zip(row)
                .for_each(|(own, coupling)| add_scaled(own, -coupling / curvature, row));
        }
        // The matrix is positive definite, so Gauss-Jordan elimination needs no pivoting.
        for k in 0..TERMS {
            let pivot = rows[k].map(|value| value / rows[k][k]);
            for row in &mut rows {
                add_scaled(row, -row[k], &pivot);
            }
            rows[k] = pivot;
        }
        let weights = rows.map(|row| row[TERMS]);
        let offsets = offset_rows
            .iter()
            .map(|(curvature, row)| (row[TERMS] - dot(row, &weights)) / curvature);
        Self { weights, offsets: offsets.collect() }
    }
}

fn add_scaled(sum: &mut [f64; TERMS + 1], factor: f64, row: &[f64; TERMS + 1]) {
    sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_fit_finds_the_weights_and_offsets_that_made_the_data() {
        let (weights, offsets) = ([0.5, -1.0, 0.0, 2.0], [-8.0, -6.5]);
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let example = |number: usize| {
            let (features, relation) =
                ([(); FEATURES].map(|()| random.random_range(3.0..7.0)), number % 2);
            let is_true = random.random_bool(sigmoid(dot(&weights, &features) + offsets[relation]));
            Example { features, relation, is_true, weight: 1.0 }
        };
        let (found, found_offsets) = fit((0..40_000).map(example).collect(), 3);
        assert!(
            found.iter().zip(weights).all(|(found, own)| (found - own).abs() < 0.06),
            "{found:?}"
        );
        // An offset alone extrapolates to features of 0, so the logits are compared amid the examples. The third relation
        // has no example, and gets the mean offset.
        let middle = [5.0; FEATURES];
        for (found_offset, offset) in found_offsets.iter().zip([offsets[0], offsets[1], -7.25]) {
            let error = dot(&found, &middle) + found_offset - dot(&weights, &middle) - offset;
            assert!(error.abs() < 0.08, "{error}");
        }
    }
}
