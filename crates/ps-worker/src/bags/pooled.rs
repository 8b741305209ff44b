//! Runs a whole forward pass through a client, and turns the output's gradient into the updates of a push.

use std::iter::zip;

use ps_core::{DType, GradientUpdate, Gradients, Pull, Result, TableName, Tensor, Weights};

use super::{BagBatch, Bags, DistinctIds, EmbeddingBagCollection};
use crate::client::Client;

/// The output of [`EmbeddingBagCollection::forward`], with what its backward pass needs.
#[derive(Debug)]
pub struct Pooled {
    /// `f32` values of the shape `[samples, width]`.
    pub values: Tensor,
    batch: BagBatch,
    rows: Vec<Weights>,
}

impl EmbeddingBagCollection {
    /// Pulls the distinct rows of each feature's `ids` in one request, and pools each feature's `bags`.
    pub fn forward(&self, client: &Client, ids: &[&[u64]], bags: Vec<Bags>) -> Result<Pooled> {
        let batch = BagBatch::new(DistinctIds::new(self, ids)?, bags)?;
        let rows = client.start_pull(Pull::new(batch.ids().reads())).wait()?.weights;
        let mut values = Tensor::recycled(None, DType::F32, &[batch.samples(), self.width()])?;
        batch.forward(&slices(&rows)?, values.as_mut_slice()?)?;
        Ok(Pooled { values, batch, rows })
    }
}

impl Pooled {
    /// The first of the tables that has [diverged](Weights::diverged), if any.
    pub fn diverged(&self) -> Option<&TableName> {
        let mut tables = zip(&*self.batch.ids().collection.tables, &self.rows);
        tables.find(|(_, rows)| rows.diverged).map(|(table, _)| &table.name)
    }

    /// The gradient of each of a feature's [weights](Bags::weights), given the `gradient` of the values.
    pub fn weight_gradients(&self, feature: usize, gradient: &[f32]) -> Result<Vec<f32>> {
        self.batch.weight_gradients(feature, &slices(&self.rows)?, gradient)
    }

    /// An update for each table, given the `gradient` of the values. The updates reuse the memory of the pulled rows.
    pub fn backward(self, client: &Client, gradient: &[f32]) -> Result<Vec<GradientUpdate>> {
        let Self { batch, mut rows, .. } = self;
        let sums = rows.iter_mut().map(|rows| rows.values.as_mut_slice());
        batch.backward(gradient, &mut sums.collect::<Result<Vec<_>>>()?)?;
        let tables = zip(&*batch.ids().collection.tables, batch.ids().keys());
        let updates = zip(tables, rows).map(|((table, keys), Weights { values, version, .. })| {
            client.update(&table.name, Gradients::rows(keys.clone(), values), version)
        });
        Ok(updates.collect())
    }
}

fn slices(rows: &[Weights]) -> Result<Vec<&[f32]>> {
    rows.iter().map(|rows| rows.values.as_slice()).collect()
}
