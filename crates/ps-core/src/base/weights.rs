//! The answer to one read. Errors carry it too, so it lives below the protocol.

use super::{Tensor, Version};

/// Values of one table, with the version that they belong to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Weights {
    /// A dense table in its shape, or rows as `[keys, width]`.
    pub values: Tensor,
    /// The version to name when pushing a gradient computed from them.
    pub version: Version,
    /// For a [look-up](crate::Read::lookup), whether each row is stored. Otherwise empty.
    pub found: Vec<bool>,
    /// Whether the table has weights that a step left unchanged to keep them finite, and that have not
    /// been assigned or deleted since.
    pub diverged: bool,
}

impl Weights {
    /// From its fields. Part of the advanced layer.
    pub fn new(values: Tensor, version: Version, found: Vec<bool>, diverged: bool) -> Self {
        Self { values, version, found, diverged }
    }
}
