//! Reading graphs, the model's gradients, the training job and saved models.

#[cfg(feature = "parquet")]
mod columnar;
mod formats;
mod gradients;
mod job;
mod reading;
mod saved;
mod splitting;
