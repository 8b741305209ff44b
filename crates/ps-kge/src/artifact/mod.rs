//! What a training run leaves: the model folder, exports and the report.

mod entity_map;
mod export;
mod report;
mod saved;
mod svg;

pub use self::export::as_cell;
pub use self::report::Report;
pub use self::saved::SavedModel;
