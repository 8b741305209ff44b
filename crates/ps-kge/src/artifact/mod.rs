//! The files that a training run produces: the model folder, exported embeddings and the HTML report.

mod entity_map;
mod export;
mod report;
mod saved;
mod svg;

pub use self::export::as_cell;
pub use self::report::Report;
pub use self::saved::SavedModel;
