//! DistMult: a query is the elementwise product of an entity and a relation.

use fearless_simd::{Level, dispatch};

use super::{Metric, Row, Scoring};

pub(super) struct DistMult;

impl Scoring for DistMult {
    fn metric(&self) -> Metric {
        Metric::Dot
    }

    fn query(&self, out: &mut [f32], entity: &[f32], relation: &[f32]) {
        dispatch!(Level::new(), _ => {
            for ((out, entity), relation) in out.iter_mut().zip(entity).zip(relation) {
                *out = entity * relation;
            }
        });
    }

    fn backward(&self, grad: &[f32], entity: Row<'_>, relation: Row<'_>) {
        dispatch!(Level::new(), _ => {
            for (gradients, other) in [(entity.gradients, relation.values), (relation.gradients, entity.values)] {
                for ((gradient, grad), other) in gradients.iter_mut().zip(grad).zip(other) {
                    *gradient += grad * other;
                }
            }
        });
    }
}
