//! Flags and value types that several subcommands share.

pub(crate) mod credentials;
mod data;
mod device;
mod usage;

pub(crate) use self::credentials::{Credentials, TOKEN_VARIABLE, read};
pub(crate) use self::data::{DataOptions, FileLayout, describe_splits};
pub(crate) use self::device::{DeviceChoice, DeviceKind, device_name, open_gpu};
pub(crate) use self::usage::{WrongUsage, seconds};
