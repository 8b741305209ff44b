//! Moves whole tables in and out of a server: exports and imports safetensors files, and reads and sets optimizer
//! state.
//!
//! `view` keeps a long read consistent, and `prefixes` matches the names of a file's tensors to tables.

mod export;
mod import;
mod optimizer_state;
mod prefixes;
mod view;

pub use self::import::Imported;
pub use self::optimizer_state::{OptimizerState, TableState};
