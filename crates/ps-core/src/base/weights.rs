//! Defines the answer to one read. An error can carry weights too, so the type is here and not in `protocol`.

use super::{Tensor, Version};

/// Values of one table, with the version that they belong to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Weights {
    /// A dense table in its shape, or rows as `[keys, width]`.
    pub values: Tensor,
    /// The version to name when pushing a gradient computed from these values.
    pub version: Version,
    /// For a [look-up](crate::Read::lookup), whether each row is stored. Otherwise empty.
    pub found: Vec<bool>,
    /// Whether the table has diverged weights. A weight diverges when an optimizer step skips it because the result
    /// would not be finite, and stays diverged until it is assigned or deleted.
    pub diverged: bool,
}

impl Weights {
    /// Creates an answer from its fields. Part of the advanced layer.
    pub fn new(values: Tensor, version: Version, found: Vec<bool>, diverged: bool) -> Self {
        Self { values, version, found, diverged }
    }
}
