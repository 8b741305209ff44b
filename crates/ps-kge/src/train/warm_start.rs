//! Starts training from the weights of an earlier model, on a graph that may have other entities and relations.

use foldhash::HashMap;
use ps_worker::{Client, Model};

use crate::base::{Embeddings, Numbers, Result, TripleSample};
use crate::graph::Graph;
use crate::model::{ENTITIES, KgeModel, RELATIONS, Shape, add_scaled};

/// The most values in one request.
const PAGE_VALUES: usize = 1 << 24;
/// This many answers to one query give a good enough mean.
const MAX_PEERS: usize = 64;

impl Embeddings {
    /// This model's rows at their `numbers` in `graph`. A new entity starts as the mean of its peers, which are the old
    /// entities that answer the same queries. Any other new row starts as `model` initializes it.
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
        for (new, old) in relation_rows.chunks_mut(half).zip(self.relations.chunks(old_half)) {
            copy_rows(new, old, relations, self.kind.relation_dim(self.dim));
        }

        let questions = || graph.train().iter().copied().flat_map(TripleSample::queries);
        let mut peers: HashMap<_, Vec<_>> = questions()
            .filter(|(_, answer)| !is_old[*answer as usize])
            .map(|(query, _)| (query, Vec::new()))
            .collect();
        for (query, answer) in questions().filter(|(_, answer)| is_old[*answer as usize]) {
            peers
                .entry(query)
                .and_modify(|peers| peers.extend((peers.len() < MAX_PEERS).then_some(answer)));
        }
        let mut hints: Vec<_> = questions()
            .filter(|(query, answer)| !is_old[*answer as usize] && !peers[query].is_empty())
            .collect();
        hints.sort_unstable_by_key(|&(query, answer)| (answer, query));
        let row = |entity: u32| entity as usize * self.dim..(entity as usize + 1) * self.dim;
        for hints in hints.chunk_by(|(_, one), (_, other)| one == other) {
            let mut mean = vec![0.0; self.dim];
            for peers in hints.iter().map(|(query, _)| &peers[query]) {
                let share = 1.0 / (hints.len() * peers.len()) as f32;
                for &peer in peers {
                    add_scaled(&mut mean, share, &rows[row(peer)]);
                }
            }
            rows[row(hints[0].1)].copy_from_slice(&mean);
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
