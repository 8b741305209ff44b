//! Checks the ranges of numeric options. The checks use the range of `f32`, since an option may apply to both `f32` and
//! `f64` tables.

use super::{Error, Result};

pub(crate) fn non_negative(name: &str, value: f64) -> Result<()> {
    require(name, value, (0.0..=f32::MAX.into()).contains(&value), "finite and at least 0")
}

pub(crate) fn positive(name: &str, value: f64) -> Result<()> {
    let range = f64::from(f32::MIN_POSITIVE)..=f32::MAX.into();
    require(name, value, range.contains(&value), "finite and above 0")
}

pub(crate) fn fraction(name: &str, value: f64) -> Result<()> {
    require(name, value, (0.0..1.0).contains(&value), "at least 0 and below 1")
}

fn require(name: &str, value: f64, holds: bool, range: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::invalid(format!("{name} must be {range}, got {value:?}")))
    }
}
