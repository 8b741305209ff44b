//! Declares the options of a row table in one place.
//!
//! The setters of [`TableSpec`] and [`Alteration`], Python's keywords and the book's table all come from the list
//! below. A new option also needs its stored name in `format/table.rs`.

use super::{RowInit, TableSpec};
use crate::base::{Error, OptionInfo, Result};
use crate::optimizer::Optimizer;

macro_rules! table_options {
    ($($(#[doc = $doc:literal])+ $option:ident: $type:ty,)+) => {
        /// The options of a row table. By default none is set.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct TableOptions {
            $($(#[doc = $doc])+ pub $option: Option<$type>,)+
        }

        /// New options for a table. Options that are not set keep their current values.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Alteration {
            pub(crate) optimizer: Option<Optimizer>,
            pub(crate) init: Option<RowInit>,
            $(pub(crate) $option: Option<Option<$type>>,)+
        }

        impl TableOptions {
            /// Describes each option. Part of the advanced layer.
            pub const OPTIONS: &[OptionInfo] =
                &[$(OptionInfo { name: stringify!($option), doc: concat!($($doc),+), rust_type: stringify!($type) },)+];

            pub(super) fn altered(self, alteration: &Alteration) -> Self {
                Self { $($option: alteration.$option.unwrap_or(self.$option),)+ }
            }

            /// Each option's name and value, for comparing tables in error messages.
            pub(super) fn by_name(self) -> Vec<(String, serde_json::Value)> {
                vec![$((stringify!($option).into(), serde_json::json!(self.$option)),)+]
            }
        }

        impl TableSpec {
            $(
                $(#[doc = $doc])+
                #[must_use]
                pub fn $option(mut self, $option: $type) -> Self {
                    self.schema.options.$option = Some($option);
                    self
                }
            )+
        }

        impl Alteration {
            $(
                #[doc = concat!("Sets [`TableOptions::", stringify!($option), "`], or unsets it with `None`.")]
                #[must_use]
                pub fn $option(self, $option: impl Into<Option<$type>>) -> Self {
                    Self { $option: Some($option.into()), ..self }
                }
            )+
        }
    };
}

table_options! {
    /// Deletes a row once the table has advanced this many versions since the row was last pushed or assigned. When an
    /// existing table gets this option, its rows count as just written.
    expire_after: u64,
}

impl TableOptions {
    /// Refuses values that are out of range.
    pub(super) fn check(self) -> Result<()> {
        if self.expire_after == Some(0) {
            return Err(Error::invalid("expire_after must be at least 1 version"));
        }
        Ok(())
    }
}

impl Alteration {
    /// Replaces the optimizer. Optimizer state carries over between optimizers of one kind, and between Adam and AdamW.
    /// Otherwise the state is reset.
    #[must_use]
    pub fn optimizer(self, optimizer: impl Into<Optimizer>) -> Self {
        Self { optimizer: Some(optimizer.into()), ..self }
    }

    /// Changes the initializer of rows that are not stored.
    #[must_use]
    pub fn init(self, init: RowInit) -> Self {
        Self { init: Some(init), ..self }
    }
}
