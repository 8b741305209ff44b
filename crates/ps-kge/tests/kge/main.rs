//! Reading graphs, the model's gradients, the training job and saved models.

#[cfg(feature = "parquet")]
mod columnar;
mod formats;
#[cfg(feature = "gpu")]
mod gpu;
mod gradients;
mod job;
mod reading;
mod reference;
mod saved;
mod splitting;
mod stored;
