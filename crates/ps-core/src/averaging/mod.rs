//! Merges the models of several nodes into one.
//!
//! `strategy` and `merge` hold the configuration. `inputs` runs a strategy over plain arrays with the kernels in
//! `mean`, `band` and `krum`, of which the first two share `block`. `models` merges whole models without state, and
//! `merger` keeps a global model and its outer optimizer from round to round.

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
