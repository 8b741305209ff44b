//! Moves whole tables between a server and files: export, load and optimizer state.

mod export;
mod import;
mod optimizer_state;
mod prefixes;
mod view;

pub use self::import::Imported;
pub use self::optimizer_state::{OptimizerState, TableState};
