//! Starts training from the weights of an earlier model, on a graph that may have other entities and relations.

use ps_worker::{Client, Model};

use crate::base::{Embeddings, Numbers, Query, Result, TripleSample};
use crate::graph::Graph;
use crate::model::{ENTITIES, KgeModel, Metric, RELATIONS, Shape, add_scaled, dot};

/// The most values in one request.
const PAGE_VALUES: usize = 1 << 24;

impl Embeddings {
    /// This model's rows at their `numbers` in `graph`. A new entity starts as the answer that its neighbours' queries
    /// point to. Any other new row starts as `model` initializes it.
    pub(crate) fn moved_to(
        &self,
        graph: &Graph,
        [entities, relations]: &Numbers,
        model: &KgeModel,
    ) -> Self {
        let initial = Self::initial(model, Shape::new(self.kind, graph.labels()));
        let (mut rows, mut relation_rows) =
            (initial.entities().to_vec(), initial.relations().to_vec());
        let is_old = copy_rows(&mut rows, self.entities(), entities, self.dim);
        let (half, old_half) = (relation_rows.len() / 2, self.relations.len() / 2);
        let mut is_old_relation = Vec::new();
        for (new, old) in relation_rows.chunks_mut(half).zip(self.relations.chunks(old_half)) {
            is_old_relation = copy_rows(new, old, relations, self.kind.relation_dim(self.dim));
        }
        let moved =
            Self { entities: rows.clone().into(), relations: relation_rows.into(), ..initial };

        let tells = |(query, answer): &(Query, u32)| {
            !is_old[*answer as usize]
                && is_old[query.entity as usize]
                && is_old_relation[query.relation as usize]
        };
        let mut hints: Vec<_> =
            graph.train().iter().copied().flat_map(TripleSample::queries).filter(tells).collect();
        hints.sort_unstable_by_key(|&(query, answer)| (answer, query));
        let usual_norm =
            (dot(self.entities(), self.entities()) / self.entity_count() as f32).sqrt();
        for hints in hints.chunk_by(|(_, one), (_, other)| one == other) {
            let mut mean = vec![0.0; self.dim];
            for query in moved.query_rows(hints.iter().map(|(query, _)| *query)).chunks(self.dim) {
                add_scaled(&mut mean, 1.0 / hints.len() as f32, query);
            }
            // A dot product gives only a direction.
            let is_dot = self.kind.scoring().metric() == Metric::Dot;
            let scale = if is_dot { usual_norm / dot(&mean, &mean).sqrt().max(1e-12) } else { 1.0 };
            add_scaled(&mut rows[hints[0].1 as usize * self.dim..][..self.dim], scale, &mean);
        }
        Self { entities: rows.into(), ..moved }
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

/// Copies each `old` row to its number in `new`. Returns which rows of `new` it has written.
fn copy_rows(new: &mut [f32], old: &[f32], numbers: &[Option<u32>], width: usize) -> Vec<bool> {
    let mut is_written = vec![false; new.len() / width];
    for (row, number) in
        old.chunks(width).zip(numbers).filter_map(|(row, number)| Some((row, (*number)? as usize)))
    {
        new[number * width..][..width].copy_from_slice(row);
        is_written[number] = true;
    }
    is_written
}
