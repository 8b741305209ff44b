//! One module for each subcommand, with its arguments and what it does.

mod arguments;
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

pub(crate) use self::arguments::{Arguments, Command, WrongUsage};
pub(crate) use self::serve::with_file;
