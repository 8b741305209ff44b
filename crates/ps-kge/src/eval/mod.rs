//! Evaluates a model by filtered ranking, on the CPU or a GPU. Also holds the choice of device, and the scan over
//! candidates that prediction uses.

mod classification;
mod device;
mod evaluation;
#[cfg(feature = "gpu")]
mod gpu;
mod rank;
mod tiles;

pub use self::classification::{Bin, Classification};
pub use self::device::Device;
pub(crate) use self::device::GpuCapacity;
pub use self::evaluation::{Evaluation, RelationScores};
pub use self::rank::Metrics;
pub(crate) use self::rank::Ranking;
pub(crate) use self::tiles::{Scorer, Shortlist, by_blocks};
