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
                let mut altered = Self { $($option: alteration.$option.unwrap_or(self.$option),)+ };
                // Without its limit, a table's policy of eviction lapses.
                altered.evict.take_if(|_| alteration.max_rows == Some(None) && alteration.evict.is_none());
                altered.normalized()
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
                    self.schema.options = self.schema.options.normalized();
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
    /// Deletes a row once the table has advanced this many versions since the row was last pushed or assigned. When
    /// memory is full and the server has no folder, the oldest of these rows leave early.
    expire_after: u64,
    /// Stores a row only at this push of its key, from 1 to 255. Earlier gradients are dropped, and until then the row
    /// reads as its initial value.
    admit_after: u64,
    /// The most rows that the table holds. Beyond that, rows are evicted.
    max_rows: u64,
    /// Which rows a table with `max_rows` evicts: the least recently pushed ("lru", the default), or the least
    /// frequently pushed ("lfu").
    evict: Eviction,
    /// The precision in which weights are stored: "float32" (the default), "bfloat16" or "float16". Rows travel as
    /// float32, and optimizer state is float32.
    dtype: RowDType,
}

/// Which rows a full table evicts. Pushes and assignments count as uses, and pulls do not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Eviction {
    /// The rows that were least recently used.
    #[default]
    Lru,
    /// The rows that were least frequently used. A use counts half as much once ten times `max_rows` rows have been
    /// pushed since.
    Lfu,
}

/// The precision in which a row table stores its weights. An optimizer step rounds stochastically.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowDType {
    /// `f32`.
    #[default]
    Float32,
    /// [`bf16`](crate::bf16), which has the range of `f32`.
    BFloat16,
    /// [`f16`](crate::f16), which is more precise, and ends at 65,504.
    Float16,
}

impl TableOptions {
    /// Gives options that mean the same one spelling.
    pub(super) fn normalized(self) -> Self {
        Self {
            admit_after: self.admit_after.filter(|&pushes| pushes != 1),
            evict: self.evict.or(self.max_rows.map(|_| Eviction::default())),
            dtype: self.dtype.filter(|&dtype| dtype != RowDType::default()),
            ..self
        }
    }

    /// Refuses values that are out of range.
    pub(super) fn check(self) -> Result<()> {
        let problem = if self.expire_after == Some(0) {
            "expire_after must be at least 1 version"
        } else if self.admit_after.is_some_and(|pushes| !(1..=u8::MAX.into()).contains(&pushes)) {
            "admit_after must be from 1 to 255 pushes"
        } else if self.max_rows == Some(0) {
            "max_rows must be at least 1"
        } else if self.evict.is_some() && self.max_rows.is_none() {
            "evict needs max_rows"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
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
