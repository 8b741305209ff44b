//! The scoring functions and losses, with their gradients.

pub(crate) mod algebra;
mod approximations;
mod complex;
mod distmult;
mod kind;
mod loss;
mod manhattan;
mod metric;
mod rotate;
mod transe;

pub(crate) use self::algebra::{
    add_scaled, add_times_conjugate, dot, halves, halves_mut, multiply,
};
pub(crate) use self::approximations::sin_cos;
pub(crate) use self::kind::{Composition, Row, Scoring};
pub use self::loss::Loss;
pub(crate) use self::metric::{CandidateMemory, Candidates, Metric, MetricScratch};
#[cfg(feature = "gpu")]
pub(crate) use self::{manhattan::L1_SCALE, metric::L2_SCALE, metric::MIN_SQUARE};
