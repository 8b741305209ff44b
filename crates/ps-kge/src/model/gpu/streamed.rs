//! Computes gradients on the GPU from the rows that a worker has pulled.

use ps_core::{Error, Result, TableName, TableSpec};
use ps_gpu::Gpu;
use ps_worker::{Batch, Model, TableView};

use super::indices::Placement;
use super::step::Step;
use crate::base::TripleSample;
use crate::model::cpu::{ENTITIES, KgeModel};

/// A [`KgeModel`] for a [`Worker`](ps_worker::Worker) that computes on a GPU. Each batch's rows are uploaded and their
/// gradients downloaded, so the tables can be of any size and on any server.
#[derive(Debug)]
pub struct GpuModel {
    /// Once the kernels are built, only the model's regularization may change.
    pub(crate) model: KgeModel,
    batch_size: usize,
    step: Step,
}

impl GpuModel {
    /// Builds the kernels of `model` for batches of up to `batch_size` examples.
    pub fn new(gpu: &Gpu, model: KgeModel, batch_size: usize) -> crate::base::Result<Self> {
        model.check()?;
        let step = Step::new(gpu, &model, batch_size.max(1), Placement::Streamed)?;
        Ok(Self { model, batch_size, step })
    }
}

impl Model for GpuModel {
    type Sample = TripleSample;
    type Error = Error;

    const VIEWS: usize = KgeModel::VIEWS;

    fn tables(&self) -> Vec<TableSpec> {
        self.model.tables()
    }

    /// The distinct keys, in ascending order.
    fn rows(&mut self, batch: &Batch<TripleSample>, table: &TableName) -> Result<Vec<u64>> {
        ps_core::limits::at_most("examples in a batch", batch.len(), self.batch_size)?;
        self.model.check_batch(batch)?;
        let [entities, relations] = self.step.layout.keys(&self.model, batch);
        Ok(if table.as_str() == ENTITIES { entities } else { relations })
    }

    fn gradients(&mut self, batch: &Batch<TripleSample>, tables: &mut [TableView]) -> Result<f64> {
        let [entities, relations] = tables else {
            return Err(Error::invalid("the model has two tables"));
        };
        let (entity_rows, entity_gradients) = entities.weights_and_gradient()?;
        let (relation_rows, relation_gradients) = relations.weights_and_gradient()?;
        self.step.load([entity_rows, relation_rows])?;
        self.step.run(&self.step.layout.words(&self.model, batch))?;
        Ok(self.step.finish([entity_gradients, relation_gradients])?.loss / batch.len() as f64)
    }
}
