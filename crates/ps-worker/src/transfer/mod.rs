//! Moves whole tables in and out of a server: exports and imports safetensors files, and reads and sets optimizer
//! state.
//!
//! `view` keeps a long read consistent, `file` reads safetensors, `prefixes` matches the names of a file's tensors to
//! tables, and `baseline` knows what earlier exports hold.

mod baseline;
mod export;
mod file;
mod import;
mod optimizer_state;
mod prefixes;
mod view;

pub use self::import::Imported;
pub use self::optimizer_state::{OptimizerState, TableState};
