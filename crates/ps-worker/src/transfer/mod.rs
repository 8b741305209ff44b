//! Moves whole tables between a server and files: export, load and optimizer state.

mod export;
mod import;
mod naming;
mod state;
mod view;

pub use self::import::Imported;
pub use self::state::{OptimizerState, TableState};
