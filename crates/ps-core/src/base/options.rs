//! Declares a struct of options with its defaults and setters, and checks the ranges of numeric options.

use super::{Error, Result};

/// Describes one option, for generating Python's keywords and the book's tables.
#[derive(Clone, Copy, Debug)]
pub struct OptionInfo {
    /// The name of the option's field and setter.
    pub name: &'static str,
    /// The option's doc comment.
    pub doc: &'static str,
    /// The option's Rust type, as written in the source.
    pub rust_type: &'static str,
}

macro_rules! options {
    (
        $(#[doc = $summary:literal])+
        $(derives $(#[$attribute:meta])+)?
        pub struct $name:ident {
            $($(#[doc = $doc:literal])+ $field:ident: $type:ty = $default:expr,)+
        }
    ) => {
        $(#[doc = $summary])+
        $($(#[$attribute])+)?
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[doc = $doc])+ #[doc = concat!("\n\nDefault: `", stringify!($default), "`.")] pub $field: $type,)+
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        impl $name {
            #[allow(dead_code, reason = "only optimizers are described as a whole")]
            pub(crate) const DOC: &str = concat!($($summary),+);

            /// Describes each option. Part of the advanced layer.
            pub const OPTIONS: &[$crate::advanced::OptionInfo] = &[$($crate::advanced::OptionInfo {
                name: stringify!($field),
                doc: concat!($($doc),+),
                rust_type: stringify!($type),
            },)+];

            $(
                $(#[doc = $doc])+
                #[must_use]
                pub fn $field(self, $field: $type) -> Self {
                    Self { $field, ..self }
                }
            )+
        }
    };
}

pub(crate) use options;

/// Describes one optimizer, for generating its Python class and the book's table.
#[derive(Clone, Copy, Debug)]
pub struct OptimizerInfo {
    /// The name of the optimizer's Python class.
    pub python_class: &'static str,
    /// The optimizer's doc comment.
    pub doc: &'static str,
    /// The optimizer's options.
    pub options: &'static [OptionInfo],
}

// The checks use the range of `f32`, since one option may serve tables of either float type.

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
