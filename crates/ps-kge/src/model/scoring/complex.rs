//! ComplEx: a query is the elementwise complex product of an entity and a relation.

use super::{Metric, Row, Scoring, add_times_conjugate, multiply};

pub(super) struct ComplEx;

impl Scoring for ComplEx {
    fn metric(&self) -> Metric {
        Metric::Dot
    }

    fn is_complex(&self) -> bool {
        true
    }

    fn query(&self, out: &mut [f32], entity: &[f32], relation: &[f32]) {
        multiply(out, entity, relation);
    }

    fn backward(&self, grad: &[f32], entity: Row<'_>, relation: Row<'_>) {
        add_times_conjugate(entity.gradients, grad, relation.values);
        add_times_conjugate(relation.gradients, grad, entity.values);
    }
}
