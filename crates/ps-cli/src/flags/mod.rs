//! Flags and value types that several subcommands share.

pub(crate) mod credentials;
mod data;
mod device;
mod listing;
mod usage;

pub(crate) use self::credentials::{Credentials, TOKEN_VARIABLE, read};
pub(crate) use self::data::{DataOptions, FileLayout, Marks, describe_splits};
pub(crate) use self::device::{DeviceChoice, DeviceKind, device_name, open_gpu};
pub(crate) use self::listing::Listing;
pub(crate) use self::usage::{WrongUsage, seconds};
