//! Flags and value types that several subcommands share.

pub(crate) mod credentials;
mod data;

pub(crate) use self::credentials::{Credentials, TOKEN_VARIABLE, read};
pub(crate) use self::data::{DataOptions, FileLayout, describe_splits};
