//! What a worker needs of the thing that it trains.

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

/// Turns a batch and some weights into a loss and gradients.
///
/// Each worker has its own, so a model may keep scratch space and need not be `Sync`.
pub trait Model: Send + 'static {
    /// One item of training data.
    type Sample: Send + Sync + 'static;
    /// What it can fail with.
    type Error: Into<BoxError>;

    /// How many examples an epoch makes of each sample, such as a fact read in both directions.
    const VIEWS: usize = 1;

    /// Its tables, with their first values and optimizers.
    fn tables(&self) -> Vec<TableSpec>;

    /// The keys of the rows that `batch` needs from a row table. They may repeat.
    ///
    /// When fetching ahead, a worker asks this for the next batch before it computes the current one.
    fn rows(
        &mut self,
        batch: &Batch<Self::Sample>,
        table: &TableName,
    ) -> Result<Vec<u64>, Self::Error> {
        let _ = (batch, table);
        Ok(Vec::new())
    }

    /// The settings for `table`, such as a [`Schedule`](crate::Schedule)'s rate. `batch` numbers the
    /// batches of all epochs from 0, whichever worker of a job computes them.
    fn rates(&self, table: &TableName, batch: Step) -> Rates {
        let _ = (table, batch);
        Rates::default()
    }

    /// Writes the gradients of `batch` and returns its loss.
    ///
    /// `tables` are in the order of [`tables`](Self::tables). One whose gradient is never asked for
    /// is left out of the push. For a buffer, write its new values in place of a gradient.
    fn gradients(
        &mut self,
        batch: &Batch<Self::Sample>,
        tables: &mut [TableView],
    ) -> Result<f64, Self::Error>;
}

/// A kind of sample that has a usual model, so that [`Worker::new`](crate::Worker::new) needs none.
pub trait Sample: Sized {
    /// The usual model.
    type Model: Model<Sample = Self>;

    /// That model, set up for `samples`.
    fn usual_model(samples: &[Self]) -> Self::Model;
}

/// One table's pulled weights, and the place for their gradient.
#[derive(Debug)]
pub struct TableView {
    keys: Option<Arc<[u64]>>,
    pub(crate) weights: Tensor,
    gradient: Option<Tensor>,
    /// Memory for the gradient, left by an earlier step.
    pub(crate) spare: Option<Tensor>,
}

impl TableView {
    /// A view of `weights`, which are the rows `keys` if it has any: to use a model without a worker.
    pub fn new(keys: Option<Arc<[u64]>>, weights: Tensor) -> Self {
        Self { keys, weights, gradient: None, spare: None }
    }

    /// The key of each row, as [`Model::rows`] gave them. Empty for a dense table.
    pub fn keys(&self) -> &[u64] {
        self.keys.as_deref().unwrap_or_default()
    }

    /// A dense table in its shape, or rows as `[keys, width]`.
    pub fn weights(&self) -> &Tensor {
        &self.weights
    }

    /// The weights, and their gradient of the same length, which starts as zeros.
    pub fn weights_and_gradient<T: Element>(&mut self) -> Result<(&[T], &mut [T])> {
        let weights = self.weights.as_slice()?;
        let gradient = match &mut self.gradient {
            Some(gradient) => gradient,
            none => {
                let gradient = none.insert(Tensor::recycled(
                    self.spare.take(),
                    self.weights.dtype(),
                    self.weights.shape(),
                )?);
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
        Some(match self.keys.clone() {
            Some(keys) => Gradients::rows(keys, values),
            None => Gradients::Dense(values),
        })
    }
}
