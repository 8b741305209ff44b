//! Merges the models of several nodes into one.
//!
//! `strategy` and `merge` say what to do, `inputs` does it to any arrays with the kernels `mean`,
//! `band` and `krum`, and `models` and `merger` apply that to whole models.

mod band;
mod block;
mod inputs;
mod krum;
mod mean;
mod merge;
mod merger;
mod models;
mod strategy;

pub(crate) use self::inputs::{Inputs, Recipe, Segment};
pub use self::merge::Merge;
pub use self::merger::{Merged, Merger};
pub use self::models::NodeUpdate;
pub use self::strategy::AveragingStrategy;
