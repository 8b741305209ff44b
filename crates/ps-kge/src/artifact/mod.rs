//! The files that a training run produces: the model folder, exported embeddings and the HTML report.

mod continuation;
mod export;
mod findings;
mod html;
mod report;
mod saved;
mod svg;
mod weights;

pub use self::continuation::Objective;
pub use self::export::as_cell;
pub use self::report::Report;
pub use self::saved::SavedModel;
