//! Ranks the true answers among all entities, on the CPU or the GPU, and sums up the ranks.

mod device;
mod evaluation;
mod gpu;
mod rank;
mod tiles;

pub use self::device::Device;
pub use self::evaluation::{Evaluation, RelationScores};
pub use self::rank::Metrics;
pub(crate) use self::rank::Ranking;
pub(crate) use self::tiles::Shortlist;
