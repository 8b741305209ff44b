//! Scores queries against any number of entities on all CPU cores, in tiles that fit the cache.

use rayon::prelude::*;

use crate::base::{Embeddings, Query};
use crate::model::{CandidateMemory, MetricScratch};

/// The most queries, and the most candidates, in a tile.
pub(crate) const TILE_QUERIES: usize = 256;
const TILE_CANDIDATES: usize = 1024;

/// Scores up to [`TILE_QUERIES`] queries. All tiles have the same shape and so take the same code path, which makes
/// equal embeddings tie exactly.
pub(crate) struct Scorer<'a> {
    model: &'a Embeddings,
    queries: Vec<f32>,
    pub(crate) width: usize,
    gathered: Vec<f32>,
    scores: Vec<f32>,
    memory: CandidateMemory,
    scratch: MetricScratch,
}

impl<'a> Scorer<'a> {
    pub(crate) fn new(
        model: &'a Embeddings,
        queries: impl ExactSizeIterator<Item = Query>,
    ) -> Self {
        let (entities, count) = (model.entity_count(), queries.len());
        let width =
            entities.div_ceil(entities.div_ceil(TILE_CANDIDATES)).max(count).next_multiple_of(64);
        let (queries, scores) = (model.query_rows(queries), vec![0.0; count * width]);
        Self {
            model,
            queries,
            width,
            gathered: Vec::new(),
            scores,
            memory: CandidateMemory::default(),
            scratch: MetricScratch::default(),
        }
    }

    /// Yields each query's scores for `candidates`, of which there can be at most `width`.
    pub(crate) fn tile(&mut self, candidates: &[u32]) -> impl Iterator<Item = &mut [f32]> {
        let (dim, floats) = (self.model.dim, self.width * self.model.dim);
        let rows = if candidates.len() == self.width && candidates.is_sorted_by(|a, b| a + 1 == *b)
        {
            &self.model.entities[candidates[0] as usize * dim..][..floats]
        } else {
            self.gathered.clear();
            for &entity in candidates {
                self.gathered.extend_from_slice(self.model.entity(entity));
            }
            self.gathered.resize(floats, 0.0);
            &self.gathered
        };
        let rows = self.model.kind.scoring().metric().candidates(rows, dim, &mut self.memory);
        rows.score(&mut self.scores, &self.queries, &mut self.scratch);
        let len = candidates.len();
        self.scores.chunks_mut(self.width).map(move |scores| &mut scores[..len])
    }
}

/// Keeps the best candidates for a block of queries, which are numbered from 0.
pub(crate) trait Shortlist {
    /// The score that a candidate must exceed to enter the query's list.
    fn threshold(&self, query: usize) -> f32;

    fn offer(&mut self, query: usize, candidate: u32, score: f32);
}

/// Splits `queries` into blocks, and makes a `shortlist` for each block. Each list is offered, in order, the candidates
/// that score above its threshold.
pub(crate) fn scan<'q, S: Shortlist + Send>(
    model: &Embeddings,
    queries: &'q [Query],
    candidates: &[u32],
    shortlist: impl Fn(&'q [Query]) -> S + Sync,
) -> Vec<S> {
    by_blocks(queries, |queries| {
        let (mut scorer, mut list) =
            (Scorer::new(model, queries.iter().copied()), shortlist(queries));
        for tile in candidates.chunks(scorer.width) {
            for (query, scores) in scorer.tile(tile).enumerate() {
                let threshold = list.threshold(query);
                for (&candidate, &score) in
                    tile.iter().zip(&*scores).filter(|(_, score)| **score > threshold)
                {
                    list.offer(query, candidate, score);
                }
            }
        }
        vec![list]
    })
}

/// Runs `work` in parallel on each block of [`TILE_QUERIES`] items, and concatenates the results in order. The blocks
/// do not depend on the number of cores, so neither do the scores.
pub(crate) fn by_blocks<'a, T: Sync, R: Send>(
    items: &'a [T],
    work: impl Fn(&'a [T]) -> Vec<R> + Sync,
) -> Vec<R> {
    items.par_chunks(TILE_QUERIES).with_max_len(1).flat_map_iter(&work).collect()
}
