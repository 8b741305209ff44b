//! Builds the pull and the push of each training step, and recycles their buffers between steps.

use std::time::SystemTime;

use ps_core::{GradientUpdate, Layout, Pull, Pulled, Push, Read, TableName, TableSpec, Tensor};

use super::WorkerError;
use crate::client::Client;
use crate::model::{Batch, Keys, Model, TableView};

/// For each table, a buffer that an earlier training step no longer needs.
pub(crate) type Spares = Vec<Option<Tensor>>;

#[derive(Debug, Default)]
pub(crate) struct RequestBuilder {
    tables: Vec<(TableName, Layout)>,
    spare_weights: Spares,
    spare_gradients: Vec<Spares>,
}

impl RequestBuilder {
    /// Creates the model's tables on the server, or attaches to them.
    pub(crate) fn create(client: &Client, specs: Vec<TableSpec>) -> Result<Self, WorkerError> {
        let mut requests = Self::default();
        for spec in specs {
            requests.tables.push((spec.name().clone(), spec.layout()));
            client.create(spec)?;
        }
        Ok(requests)
    }

    /// Builds the pull of the weights that `batch` needs, and returns it with the keys of the rows.
    pub(crate) fn pull<M: Model>(
        &mut self,
        model: &mut M,
        batch: &Batch<M::Sample>,
    ) -> Result<(Pull, Keys), WorkerError> {
        let mut pull = Pull::default();
        let mut spares = self.spare_weights.drain(..);
        for (table, layout) in &self.tables {
            let mut read = match layout {
                Layout::Rows { .. } => {
                    Read::rows(table, model.rows(batch, table).map_err(WorkerError::model)?)
                }
                _ => Read::dense(table),
            };
            read.spare = spares.next().flatten();
            pull.reads.push(read);
        }
        let keys = pull.reads.iter().map(|read| read.keys.clone()).collect();
        Ok((pull, keys))
    }

    /// Runs the model on pulled weights. Returns the push, the loss, and the gradients' buffers to
    /// [recycle](Self::recycle) once the push is answered.
    pub(crate) fn compute<M: Model>(
        &mut self,
        model: &mut M,
        client: &Client,
        batch: &Batch<M::Sample>,
        keys: Keys,
        Pulled { step, weights, .. }: Pulled,
    ) -> Result<(Push, f64, Spares), WorkerError> {
        let mut spares = self.spare_gradients.pop().unwrap_or_default().into_iter();
        let (mut views, mut versions) = (Vec::new(), Vec::new());
        for ((weights, keys), (table, _)) in weights.into_iter().zip(keys).zip(&self.tables) {
            if weights.diverged {
                return Err(WorkerError::Diverged(table.clone()));
            }
            let mut view = TableView::new(keys, weights.values);
            view.spare = spares.next().flatten();
            views.push(view);
            versions.push(weights.version);
        }

        let loss = model.gradients(batch, &mut views).map_err(WorkerError::model)?;
        if !loss.is_finite() {
            return Err(WorkerError::LossNotFinite(step));
        }

        let mut push = Push::new(step, []);
        for ((view, version), (table, _)) in views.iter_mut().zip(versions).zip(&self.tables) {
            if let Some(gradients) = view.take_gradients() {
                let mut update =
                    GradientUpdate::new(client.worker_id(), table, gradients, step, version);
                (update.rates, update.timestamp) =
                    (model.rates(table, batch.number), Some(SystemTime::now()));
                push.updates.push(update);
            }
        }
        let gradients;
        (self.spare_weights, gradients) =
            views.into_iter().map(|view| (Some(view.weights), view.spare)).unzip();
        Ok((push, loss, gradients))
    }

    pub(crate) fn recycle(&mut self, gradients: Spares) {
        self.spare_gradients.push(gradients);
    }
}
