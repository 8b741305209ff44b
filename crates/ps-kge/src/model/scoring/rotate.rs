//! RotatE: a relation rotates each complex component of an entity by an angle.

use fearless_simd::{Level, dispatch};

use super::{Metric, Row, Scoring, halves, halves_mut, sin_cos};

pub(super) struct RotatE;

impl Scoring for RotatE {
    fn metric(&self) -> Metric {
        Metric::L2
    }

    fn is_complex(&self) -> bool {
        true
    }

    fn query(&self, out: &mut [f32], entity: &[f32], relation: &[f32]) {
        dispatch!(Level::new(), _ => {
            let rank = relation.len();
            let ((real, imaginary), (a, b)) = (halves_mut(out, rank), halves(entity, rank));
            for k in 0..rank {
                let (sin, cos) = sin_cos(relation[k]);
                real[k] = a[k] * cos - b[k] * sin;
                imaginary[k] = a[k] * sin + b[k] * cos;
            }
        });
    }

    fn backward(&self, grad: &[f32], entity: Row<'_>, relation: Row<'_>) {
        dispatch!(Level::new(), _ => {
            let rank = relation.values.len();
            let ((real, imaginary), angles) = (halves_mut(entity.gradients, rank), &mut relation.gradients[..rank]);
            let ((a, b), (c, d)) = (halves(entity.values, rank), halves(grad, rank));
            for k in 0..rank {
                let (sin, cos) = sin_cos(relation.values[k]);
                let turned_back = (c[k] * cos + d[k] * sin, d[k] * cos - c[k] * sin);
                real[k] += turned_back.0;
                imaginary[k] += turned_back.1;
                angles[k] += a[k] * turned_back.1 - b[k] * turned_back.0;
            }
        });
    }

    fn has_phases(&self) -> bool {
        true
    }
}
