//! The relation prediction loss (Chen et al. 2021): each example's relation must outscore all others between its two
//! entities.
//!
//! The two entities are composed into one vector, the pair, whose score against a relation's row is the triple's score.
//! RotatE's pair gives the triple's negative squared distance instead, up to a term that all relations share.

use super::batch_loss::Rows;
use super::distinct::Questions;
use super::{BatchLoss, batch_loss};
use crate::model::scoring::{
    Composition, Row, Scoring, add_scaled, add_times_conjugate, halves, halves_mut, multiply,
    sin_cos,
};

/// The factor 2 in `-‖h·r - t‖² = 2 r·(conj(h) t) - ‖h‖² - ‖t‖²`, which holds when each component of `r` has modulus 1.
pub(crate) const PHASE_PAIR_SCALE: f32 = 2.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Scratch {
    pairs: Vec<f32>,
    pair_gradients: Vec<f32>,
    /// A buffer for the elementwise product of two rows.
    product: Vec<f32>,
    /// RotatE's angles as unit complex numbers.
    units: Vec<f32>,
    unit_gradients: Vec<f32>,
    batch_loss: batch_loss::Scratch,
}

/// The relation prediction loss of one batch.
pub(super) struct RelationLoss<'a> {
    pub(super) scoring: &'a dyn Scoring,
    pub(super) batch_loss: BatchLoss,
    pub(super) dim: usize,
    pub(super) threads: usize,
    /// Each query is a pair of an example's query entity and its answer, as indices into the batch's entity rows.
    pub(super) questions: Questions,
}

impl RelationLoss<'_> {
    /// Returns the weighted mean loss, and adds its gradients. `relations` holds the rows of all relations in key
    /// order, and then the rows of the examples.
    pub(super) fn add(&self, entities: Row<'_>, relations: Row<'_>, scratch: &mut Scratch) -> f64 {
        if !self.scoring.has_phases() {
            return self.add_for_rows(entities, relations, scratch);
        }
        let rank = self.dim / 2;
        let mut units = std::mem::take(&mut scratch.units);
        let mut gradients = std::mem::take(&mut scratch.unit_gradients);
        units.resize(2 * relations.values.len(), 0.0);
        gradients.clear();
        gradients.resize(units.len(), 0.0);
        for (unit, angles) in units.chunks_mut(self.dim).zip(relations.values.chunks(rank)) {
            let (cosines, sines) = halves_mut(unit, rank);
            (0..rank).for_each(|k| (sines[k], cosines[k]) = sin_cos(angles[k]));
        }
        let loss =
            self.add_for_rows(entities, Row { values: &units, gradients: &mut gradients }, scratch);
        let rows = units.chunks(self.dim).zip(gradients.chunks(self.dim));
        for (angles, (unit, grad)) in relations.gradients.chunks_mut(rank).zip(rows) {
            let ((cosines, sines), (by_cosine, by_sine)) = (halves(unit, rank), halves(grad, rank));
            (0..rank).for_each(|k| angles[k] += cosines[k] * by_sine[k] - sines[k] * by_cosine[k]);
        }
        (scratch.units, scratch.unit_gradients) = (units, gradients);
        loss
    }

    fn add_for_rows(
        &self,
        mut entities: Row<'_>,
        relations: Row<'_>,
        scratch: &mut Scratch,
    ) -> f64 {
        let Self { batch_loss, dim, threads, ref questions, .. } = *self;
        let Scratch { pairs, pair_gradients, product, batch_loss: scratch, .. } = scratch;
        let values = entities.values;
        let entity = |row: usize| &values[row * dim..][..dim];
        product.resize(dim, 0.0);
        pairs.clear();
        pairs.resize(questions.queries.len() * dim, 0.0);
        pair_gradients.resize(pairs.len(), 0.0);
        for (pair, &[given, answer]) in pairs.chunks_mut(dim).zip(&questions.queries) {
            self.add_pair(pair, entity(answer), entity(given), product);
        }

        let keys: Vec<u64> = (0..batch_loss.negatives as u64).collect();
        let (negatives, answers) = relations.split_at(keys.len() * dim);
        let queries = Row { values: pairs, gradients: pair_gradients };
        let rows = Rows { dim, queries, answers, negatives, keys: &keys };
        let loss = batch_loss.run(&questions.answers, rows, threads, scratch);

        for (grad, &[given, answer]) in pair_gradients.chunks(dim).zip(&questions.queries) {
            if self.scoring.composition() == Composition::Sum {
                add_scaled(entities.row(given, dim).gradients, -1.0, grad);
                add_scaled(entities.row(answer, dim).gradients, 1.0, grad);
            } else {
                self.add_pair(entities.row(given, dim).gradients, entity(answer), grad, product);
                self.multiply(product, grad, entity(given));
                add_scaled(entities.row(answer, dim).gradients, self.scale(), product);
            }
        }
        loss
    }

    /// Adds the pair vector that leads from `from` to `to`: `to - from`, or `to · conj(from)`.
    fn add_pair(&self, out: &mut [f32], to: &[f32], from: &[f32], product: &mut [f32]) {
        if self.scoring.composition() == Composition::Sum {
            add_scaled(out, 1.0, to);
            return add_scaled(out, -1.0, from);
        }
        if self.scoring.is_complex() {
            product.fill(0.0);
            add_times_conjugate(product, to, from);
        } else {
            self.multiply(product, to, from);
        }
        add_scaled(out, self.scale(), product);
    }

    fn multiply(&self, out: &mut [f32], left: &[f32], right: &[f32]) {
        if self.scoring.is_complex() {
            multiply(out, left, right)
        } else {
            self.scoring.query(out, left, right)
        }
    }

    fn scale(&self) -> f32 {
        if self.scoring.has_phases() { PHASE_PAIR_SCALE } else { 1.0 }
    }
}
