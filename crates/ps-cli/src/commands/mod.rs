//! The subcommands. Each module defines a subcommand's arguments and runs it.

pub(crate) mod completions;
pub(crate) mod devices;
pub(crate) mod inspect;
pub(crate) mod model;
pub(crate) mod promote;
pub(crate) mod reshard;
pub(crate) mod rewind;
pub(crate) mod serve;
pub(crate) mod status;
pub(crate) mod token;
pub(crate) mod train;
