//! TransE: a query is an entity translated by a relation.

use super::{Composition, Metric, Row, Scoring, add_scaled};

pub(super) struct TransE(pub(super) Metric);

impl Scoring for TransE {
    fn metric(&self) -> Metric {
        self.0
    }

    fn composition(&self) -> Composition {
        Composition::Sum
    }

    fn query(&self, out: &mut [f32], entity: &[f32], relation: &[f32]) {
        out.copy_from_slice(entity);
        add_scaled(out, 1.0, relation);
    }

    fn backward(&self, grad: &[f32], entity: Row<'_>, relation: Row<'_>) {
        add_scaled(entity.gradients, 1.0, grad);
        add_scaled(relation.gradients, 1.0, grad);
    }
}
