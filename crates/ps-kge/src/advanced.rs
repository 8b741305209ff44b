//! The advanced layer: what the `paramserve` command needs beyond the library's main interface.
//!
//! It may change in any release, with a line in the changelog.

pub use crate::artifact::as_cell;
#[cfg(feature = "gpu")]
pub use crate::model::step_time;
pub use crate::train::Plan;
