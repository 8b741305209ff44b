//! The subcommands. Each module defines a subcommand's arguments and runs it.

pub(crate) mod completions;
pub(crate) mod devices;
pub(crate) mod evaluate;
pub(crate) mod export;
pub(crate) mod inspect;
pub(crate) mod predict;
pub(crate) mod reshard;
pub(crate) mod serve;
pub(crate) mod status;
pub(crate) mod train;

pub(crate) use self::devices::Devices;
pub(crate) use self::evaluate::Evaluate;
pub(crate) use self::export::Export;
pub(crate) use self::inspect::Inspect;
pub(crate) use self::predict::{Predict, Similar};
pub(crate) use self::reshard::Reshard;
pub(crate) use self::serve::{Serve, with_file};
pub(crate) use self::status::Status;
pub(crate) use self::train::Train;
