//! Defines what a worker trains: the [`Model`] trait, the batches of examples, and the model's view of its tables.

mod batch;
mod shuffle;

use std::sync::Arc;

use ps_core::{Element, Gradients, Rates, Result, Step, TableName, TableSpec, Tensor};

pub use self::batch::Batch;
pub(crate) use self::batch::Batches;

/// An error of any type, as a model or a supervisor returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// For each of a model's tables, the keys of the rows that a batch needs, or `None` for a dense table.
pub(crate) type Keys = Vec<Option<Arc<[u64]>>>;

/// Computes a loss and gradients from a batch and the current weights.
///
/// Each worker owns its model, so a model may keep scratch space and need not be `Sync`.
pub trait Model: Send + 'static {
    /// One item of training data.
    type Sample: Send + Sync + 'static;
    /// The error that the model's methods return.
    type Error: Into<BoxError>;

    /// How many examples an epoch makes of each sample: for instance 2, to predict both the head and the tail of a
    /// triple.
    const VIEWS: usize = 1;

    /// The model's tables, with their initial values and optimizers.
    fn tables(&self) -> Vec<TableSpec>;

    /// The keys of the rows that `batch` needs from the row table `table`. Keys may repeat.
    ///
    /// A worker that prefetches calls this for the next batch before it computes the current batch.
    fn rows(
        &mut self,
        batch: &Batch<Self::Sample>,
        table: &TableName,
    ) -> Result<Vec<u64>, Self::Error> {
        let _ = (batch, table);
        Ok(Vec::new())
    }

    /// The learning rate, momentum or weight decay of `table` for one batch, such as from a
    /// [`Schedule`](crate::Schedule). `batch` counts from 0 over all epochs, whichever worker of a job computes the
    /// batch.
    fn rates(&self, table: &TableName, batch: Step) -> Rates {
        let _ = (table, batch);
        Rates::default()
    }

    /// Writes the gradients of `batch` and returns its loss.
    ///
    /// `tables` are in the order of [`tables`](Self::tables). A table whose gradient the model never accesses is left
    /// out of the push. For a buffer, write the new values in place of a gradient.
    fn gradients(
        &mut self,
        batch: &Batch<Self::Sample>,
        tables: &mut [TableView],
    ) -> Result<f64, Self::Error>;
}

/// A type of sample with a default model, so that [`Worker::new`](crate::Worker::new) needs no model argument.
pub trait Sample: Sized {
    /// The default model for this type of sample.
    type Model: Model<Sample = Self>;

    /// Builds the default model for `samples`.
    fn usual_model(samples: &[Self]) -> Self::Model;
}

/// One table's pulled weights, and the buffer for their gradient.
#[derive(Debug)]
pub struct TableView {
    keys: Option<Arc<[u64]>>,
    pub(crate) weights: Tensor,
    gradient: Option<Tensor>,
    /// A buffer from an earlier training step, to reuse for the gradient.
    pub(crate) spare: Option<Tensor>,
}

impl TableView {
    /// Makes a view of `weights`, to call a model without a worker. For a row table, `keys` has the key of each row.
    pub fn new(keys: Option<Arc<[u64]>>, weights: Tensor) -> Self {
        Self { keys, weights, gradient: None, spare: None }
    }

    /// The key of each row, as [`Model::rows`] gave them. Empty for a dense table.
    pub fn keys(&self) -> &[u64] {
        self.keys.as_deref().unwrap_or_default()
    }

    /// The weights: a dense table in its own shape, or rows with the shape `[keys, width]`.
    pub fn weights(&self) -> &Tensor {
        &self.weights
    }

    /// Returns the weights, and a gradient of the same length for the model to fill. The gradient starts as zeros.
    pub fn weights_and_gradient<T: Element>(&mut self) -> Result<(&[T], &mut [T])> {
        let weights = self.weights.as_slice()?;
        let gradient = match &mut self.gradient {
            Some(gradient) => gradient,
            none => {
                let (dtype, shape) = (self.weights.dtype(), self.weights.shape());
                let gradient = none.insert(Tensor::recycled(self.spare.take(), dtype, shape)?);
                gradient.as_mut_bytes().fill(0);
                gradient
            }
        };
        Ok((weights, gradient.as_mut_slice()?))
    }

    /// Takes the gradient, if the model wrote one, in the form that a push needs.
    pub(crate) fn take_gradients(&mut self) -> Option<Gradients> {
        let values = self.gradient.take()?;
        self.spare = Some(values.clone());
        Some(gradients_of(self.keys.clone(), values))
    }
}

/// The gradients of the rows `keys`, or of a dense table if there are no keys.
pub(crate) fn gradients_of(keys: Option<Arc<[u64]>>, values: Tensor) -> Gradients {
    match keys {
        Some(keys) => Gradients::rows(keys, values),
        None => Gradients::Dense(values),
    }
}
