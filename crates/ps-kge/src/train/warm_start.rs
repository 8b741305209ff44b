//! Starts training from the weights of an earlier model, on a graph that may have other entities and relations.

use ps_worker::{Client, Model};

use crate::base::{Embeddings, Numbers, Result};
use crate::graph::Graph;
use crate::model::{ENTITIES, KgeModel, RELATIONS, Shape};

/// The most values in one request.
const PAGE_VALUES: usize = 1 << 24;

impl Embeddings {
    /// This model's rows at their `numbers` in `graph`. A new row starts as `model` initializes it. Starting a new entity
    /// at the mean of similar ones validates worse, since it then outranks the old entities.
    pub(crate) fn moved_to(
        &self,
        graph: &Graph,
        [entities, relations]: &Numbers,
        model: &KgeModel,
    ) -> Self {
        let initial = Self::initial(model, Shape::new(self.kind, graph.labels()));
        let (mut rows, mut relation_rows) =
            (initial.entities().to_vec(), initial.relations().to_vec());
        copy_rows(&mut rows, self.entities(), entities, self.dim);
        let (half, old_half) = (relation_rows.len() / 2, self.relations.len() / 2);
        for (new, old) in relation_rows.chunks_mut(half).zip(self.relations.chunks(old_half)) {
            copy_rows(new, old, relations, self.kind.relation_dim(self.dim));
        }
        Self { entities: rows.into(), relations: relation_rows.into(), ..initial }
    }

    /// Puts these weights on a server, unless it has them or has trained on them. The relations go last, so that their
    /// version tells.
    pub(super) fn install(&self, client: &Client, model: &KgeModel, shape: Shape) -> Result<()> {
        let versions = model
            .tables()
            .into_iter()
            .map(|table| client.create(table))
            .collect::<Result<Vec<_>, _>>()?;
        if versions[1].count() > 0 {
            return Ok(());
        }
        let ([entity_keys, relation_keys], rows) = (shape.keys(), (PAGE_VALUES / self.dim).max(1));
        for (keys, values) in entity_keys.chunks(rows).zip(self.entities.chunks(rows * self.dim)) {
            client.assign_rows(ENTITIES, keys, values.to_vec())?;
        }
        client.assign_rows(RELATIONS, relation_keys, self.relations().to_vec())?;
        Ok(())
    }
}

/// Copies each `old` row to its number in `new`.
fn copy_rows(new: &mut [f32], old: &[f32], numbers: &[Option<u32>], width: usize) {
    for (row, number) in old.chunks(width).zip(numbers) {
        if let Some(number) = number {
            new[*number as usize * width..][..width].copy_from_slice(row);
        }
    }
}
