//! A trained model's rows, and the scores that they give.

use ps_core::{Pull, Read};
use ps_worker::{Client, Model};

use crate::data::Query;
use crate::model::matrix::{Matrix, product};
use crate::model::{ENTITIES, RELATIONS, algebra, relation_key};
use crate::rank::Ranking;
use crate::{ComplEx, Graph, HeldOut, Labels, Metrics};

/// The rows of a ComplEx model. Each holds its real parts, then its imaginary parts.
#[derive(Clone, PartialEq)]
pub struct Embeddings {
    pub(crate) dim: usize,
    pub(crate) entities: Vec<f32>,
    pub(crate) relations: Vec<f32>,
}

impl Embeddings {
    /// Reads the model of a graph from a server: its current weights, or those that a review kept.
    pub(crate) fn pull(client: &Client, shape: Shape, kept: bool) -> ps_core::Result<Self> {
        let [entities, relations] = shape.keys();
        let mut reads = [Read::rows(ENTITIES, entities), Read::rows(RELATIONS, relations)];
        for read in &mut reads {
            read.kept = kept;
        }
        let weights = client.start_pull(Pull::new(reads)).wait()?.weights;
        let [entities, relations] =
            weights.try_into().map_err(|_| ps_core::Error::unknown("the answer is incomplete"))?;
        let dim = entities.values.len() / shape.entities;
        Ok(Self {
            dim,
            entities: entities.values.into_vec()?,
            relations: relations.values.into_vec()?,
        })
    }

    /// The weights before the first step.
    pub(crate) fn first(model: &ComplEx, shape: Shape) -> Self {
        let mut tables = model.tables().into_iter();
        let [entities, relations] = shape.keys().map(|keys| {
            let (table, mut rows) = (
                tables.next().expect("the model has both tables"),
                vec![0.0; keys.len() * model.dim],
            );
            keys.into_iter()
                .zip(rows.chunks_mut(model.dim))
                .for_each(|(key, row)| table.first_row(key, row));
            rows
        });
        Self { dim: model.dim, entities, relations }
    }

    /// Whether no score can overflow. Weights that fail this have diverged.
    pub(crate) fn is_sound(&self) -> bool {
        let largest =
            |rows: &[f32]| rows.iter().fold(0.0_f32, |largest, value| largest.max(value.abs()));
        (2.0 * self.dim as f32 * largest(&self.entities).powi(2) * largest(&self.relations))
            .is_finite()
    }

    /// The floats in a row.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// One row for each entity.
    pub fn entities(&self) -> &[f32] {
        &self.entities
    }

    /// One row for each of the `R` relations, and then row `R + i` for the reciprocal of relation `i`.
    pub fn relations(&self) -> &[f32] {
        &self.relations
    }

    /// The score of every entity as the tail of `head relation ?`. Higher is more likely.
    ///
    /// # Panics
    ///
    /// If the model has no such entity or relation.
    pub fn score_tails(&self, head: u32, relation: u32) -> Vec<f32> {
        let mut scores = Vec::new();
        self.score([Query { entity: head, relation, reciprocal: false }].into_iter(), &mut scores);
        scores
    }

    /// Ranks the test facts of the graph that it was trained on, unless there are none.
    pub fn evaluate(&self, graph: &Graph) -> Option<Metrics> {
        (!graph.test().is_empty())
            .then(|| Ranking::new(graph.test(), graph.facts()).measure(self, 0))
    }

    /// Ranks other facts, filtering those of `graph` as well as those of their own files.
    pub fn evaluate_on(&self, held_out: &HeldOut, graph: &Graph) -> Metrics {
        let known = graph.facts().chain(held_out.facts.iter().chain(&held_out.all_facts).copied());
        Ranking::new(&held_out.facts, known).measure(self, held_out.unknown)
    }

    pub(crate) fn entity_count(&self) -> usize {
        self.entities.len() / self.dim
    }

    /// Fills `scores` with one row for each query, and one column for each entity.
    pub(crate) fn score(
        &self,
        queries: impl ExactSizeIterator<Item = Query>,
        scores: &mut Vec<f32>,
    ) {
        let dim = self.dim;
        let (forward, reciprocal) = self.relations.split_at(self.relations.len() / 2);
        scores.resize(queries.len() * self.entity_count(), 0.0);
        let mut rows = vec![0.0; queries.len() * dim];
        for (row, query) in rows.chunks_mut(dim).zip(queries) {
            let links = if query.reciprocal { reciprocal } else { forward };
            let entity = &self.entities[query.entity as usize * dim..][..dim];
            algebra::multiply(row, entity, &links[query.relation as usize * dim..][..dim]);
        }
        product(scores, Matrix::new(&rows, dim), Matrix::new(&self.entities, dim).transposed());
    }
}

impl std::fmt::Debug for Embeddings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Embeddings")
            .field("dim", &self.dim)
            .field("entities", &self.entity_count())
            .finish_non_exhaustive()
    }
}

/// How many entities and relations a graph has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) entities: usize,
    pub(crate) relations: usize,
}

impl Shape {
    /// The keys of the entities' rows, and of the relations', in the order of [`Embeddings`].
    fn keys(self) -> [Vec<u64>; 2] {
        let links = |reciprocal| {
            (0..self.relations as u32).map(move |relation| relation_key(relation, reciprocal))
        };
        [(0..self.entities as u64).collect(), links(false).chain(links(true)).collect()]
    }
}

impl From<&Labels> for Shape {
    fn from(labels: &Labels) -> Self {
        Self { entities: labels.entities.len(), relations: labels.relations.len() }
    }
}
