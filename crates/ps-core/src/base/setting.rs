//! Describes a server's settings once, for the builder, the flags of `serve`, Python's keywords and the book.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

/// One setting of a server.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The setting's Python keyword. With dashes for underscores, this is also the command-line flag.
    pub name: &'static str,
    /// The setting's doc comment.
    pub doc: &'static str,
    /// The heading under which the setting is listed.
    pub group: &'static str,
    /// The other settings without which this setting would have no effect. Each entry is `name` or `name=value`, or
    /// several such alternatives joined by ` or `.
    pub needs: &'static [&'static str],
    /// The kind of value that the setting takes.
    pub kind: ValueKind,
    /// Checks that a value parses, and otherwise says what was expected.
    pub check: fn(&OsStr) -> Result<(), String>,
}

/// The kind of value that a setting takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// A whole number.
    Count,
    /// Any number.
    Number,
    /// A duration in seconds.
    Seconds,
    /// `true` or `false`.
    Switch,
    /// The path of a folder.
    Folder,
    /// Text of this pattern.
    Text(&'static str),
    /// The name of an optimizer with its numbers, or an optimizer as JSON.
    Optimizer,
}

/// A type that a setting can have.
pub trait SettingValue: Sized {
    /// The kind of value that this type is parsed from.
    const KIND: ValueKind;

    /// Reads a value, or says what was expected.
    fn parse(text: &str) -> Result<Self, String>;

    /// Like [`parse`](Self::parse), for text from the command line, which need not be Unicode.
    fn parse_os(text: &OsStr) -> Result<Self, String> {
        Self::parse(&text.to_string_lossy())
    }
}

macro_rules! from_str {
    ($($type:ty: $kind:ident, $expected:literal;)+) => {$(
        impl SettingValue for $type {
            const KIND: ValueKind = ValueKind::$kind;

            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| concat!("expected ", $expected).into())
            }
        }
    )+};
}

from_str! {
    u64: Count, "a whole number from 0 up";
    usize: Count, "a whole number from 0 up";
    f64: Number, "a number";
    bool: Switch, "true or false";
}

impl SettingValue for Duration {
    const KIND: ValueKind = ValueKind::Seconds;

    fn parse(text: &str) -> Result<Self, String> {
        Self::try_from_secs_f64(f64::parse(text)?)
            .map_err(|_| "expected a finite number of seconds from 0 up".into())
    }
}

impl SettingValue for PathBuf {
    const KIND: ValueKind = ValueKind::Folder;

    fn parse(text: &str) -> Result<Self, String> {
        Self::parse_os(text.as_ref())
    }

    fn parse_os(text: &OsStr) -> Result<Self, String> {
        if text.is_empty() {
            Err("expected a path that is not empty".into())
        } else {
            Ok(text.into())
        }
    }
}

impl<T: SettingValue> SettingValue for Option<T> {
    const KIND: ValueKind = T::KIND;

    fn parse(text: &str) -> Result<Self, String> {
        Self::parse_os(text.as_ref())
    }

    fn parse_os(text: &OsStr) -> Result<Self, String> {
        T::parse_os(text).map(Some)
    }
}

/// Declares a struct of settings with its defaults, a [`Setting`](crate::advanced::Setting) for each field, and a
/// method that sets a field from text. Part of the advanced layer.
///
/// With `setters in NAME`, this also declares the macro `NAME!(field)`, which generates a setter for each setting on a
/// builder that stores the struct in `field`. A setter's argument has the type given in parentheses.
#[macro_export]
macro_rules! settings {
    (
        $(#[$attribute:meta])* $visibility:vis struct $name:ident {
            $($(#[doc = $doc:literal])+ $field:ident($argument:ty): $type:ty = $default:expr, [$($facts:tt)+];)+
        }
        $(#[$export:meta])* setters in $setters:ident
    ) => {
        $crate::settings! {
            $(#[$attribute])* $visibility struct $name { $($(#[doc = $doc])+ $field: $type = $default, [$($facts)+];)+ }
        }

        $(#[$export])*
        macro_rules! $setters {
            ($settings:ident) => {$(
                $(#[doc = $doc])+
                pub fn $field(mut self, $field: $argument) -> Self {
                    self.$settings.$field = $field.into();
                    self
                }
            )+};
        }
    };
    (
        $(#[$attribute:meta])* $visibility:vis struct $name:ident {
            $(
                $(#[doc = $doc:literal])+ $field:ident: $type:ty = $default:expr,
                [$group:literal $(, as $flag:literal)? $(, needs $($needs:literal)and+)?];
            )+
        }
    ) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[doc = $doc])+ $visibility $field: $type,)+
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        impl $name {
            /// Describes each setting.
            $visibility const ALL: &[$crate::advanced::Setting] = &[$($crate::advanced::Setting {
                name: [$($flag,)? stringify!($field)][0],
                doc: concat!($($doc),+),
                group: $group,
                needs: &[$($($needs),+)?],
                kind: <$type as $crate::advanced::SettingValue>::KIND,
                check: |text| <$type as $crate::advanced::SettingValue>::parse_os(text).map(drop),
            },)+];

            /// Sets the setting called `name`, if this struct has it.
            $visibility fn set(&mut self, name: &str, text: &::std::ffi::OsStr) -> ::std::result::Result<(), String> {
                $(if name == [$($flag,)? stringify!($field)][0] {
                    self.$field = $crate::advanced::SettingValue::parse_os(text)?;
                })+
                Ok(())
            }
        }
    };
}
pub(crate) use settings;
