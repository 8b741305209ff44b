//! Reading graphs, the model's gradients, the training job and saved models.

mod answers;
#[cfg(feature = "parquet")]
mod columnar;
mod exports;
mod formats;
#[cfg(feature = "gpu")]
mod gpu;
mod gradients;
mod job;
mod marks;
mod reading;
mod reference;
mod saved;
mod splitting;
mod stored;
