//! DistMult: a query is the elementwise product of an entity and a relation.

use fearless_simd::{Level, dispatch};
use ps_core::RowInit;

use super::{Metric, Row, Scoring};

pub(super) struct DistMult;

impl Scoring for DistMult {
    fn metric(&self) -> Metric {
        Metric::Dot
    }

    fn is_complex(&self) -> bool {
        false
    }

    fn query(&self, out: &mut [f32], entity: &[f32], link: &[f32]) {
        dispatch!(Level::new(), _ => {
            for ((out, entity), link) in out.iter_mut().zip(entity).zip(link) {
                *out = entity * link;
            }
        });
    }

    fn backward(&self, slope: &[f32], entity: Row<'_>, link: Row<'_>) {
        dispatch!(Level::new(), _ => {
            for (gradients, other) in [(entity.gradients, link.values), (link.gradients, entity.values)] {
                for ((gradient, slope), other) in gradients.iter_mut().zip(slope).zip(other) {
                    *gradient += slope * other;
                }
            }
        });
    }

    fn start(&self, seed: u64) -> (RowInit, f64) {
        (RowInit::Normal { deviation: 1e-3, seed }, 0.1)
    }
}
