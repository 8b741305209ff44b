//! The subcommands that use a saved model.

pub(crate) mod evaluate;
pub(crate) mod export;
pub(crate) mod predict;
pub(crate) mod score;
pub(crate) mod similar;
