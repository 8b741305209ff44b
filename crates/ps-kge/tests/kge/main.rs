//! Reading graphs, the model's gradients, the training job and saved models.

mod formats;
mod gradients;
mod job;
mod reading;
mod saved;
mod splitting;
