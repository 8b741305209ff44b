//! Pulls embeddings from a server or initializes them, and composes query vectors from them.

use ps_core::{Pull, Read};
use ps_worker::{Client, Model};

use super::cpu::relation_key;
use super::{ENTITIES, KgeModel, RELATIONS};
use crate::base::{Embeddings, Error, Labels, ModelKind, Query, Result};

const PAGE_VALUES: usize = 1 << 27;

impl Embeddings {
    /// Pulls the current weights of a [`KgeModel`] of `kind`, which your own workers train on a graph with `labels`.
    /// A model of more than 512 MiB takes several pulls, between which training goes on.
    pub fn from_server(client: &Client, kind: ModelKind, labels: &Labels) -> Result<Self> {
        let model = Self::pull(client, Shape::new(kind, labels), false)?;
        if model.relations.len() != 2 * labels.relations.len() * kind.relation_dim(model.dim)
            || (kind.scoring().is_complex() && !model.dim.is_multiple_of(2))
        {
            return Err(Error::setting(format_args!("the server's rows are not those of {kind}")));
        }
        Ok(model)
    }

    /// Pulls a model from a server: the current weights, or with `kept` those of the best epoch. A model of more than
    /// `PAGE_VALUES` takes several pulls, so it is one version only if nobody trains meanwhile.
    pub(crate) fn pull(client: &Client, shape: Shape, kept: bool) -> ps_core::Result<Self> {
        let pull = |reads: Vec<Read>| {
            let reads = reads.into_iter().map(|mut read| {
                read.kept = kept;
                read
            });
            let weights = client.start_pull(Pull::new(reads)).wait()?.weights;
            weights
                .into_iter()
                .map(|one| one.values.into_vec())
                .collect::<ps_core::Result<Vec<_>>>()
        };
        let incomplete = || ps_core::Error::unknown("the answer is incomplete");
        let dim = pull(vec![Read::rows(ENTITIES, [0])])?.pop().ok_or_else(incomplete)?.len();
        let [entity_keys, relation_keys] = shape.keys();
        let mut pages =
            entity_keys.chunks(PAGE_VALUES / dim).map(|keys| Read::rows(ENTITIES, keys));
        let first = pages.next().into_iter().chain([Read::rows(RELATIONS, relation_keys)]);
        let [mut entities, relations]: [Vec<f32>; 2] =
            pull(first.collect())?.try_into().map_err(|_| incomplete())?;
        entities.reserve_exact((shape.entities * dim).saturating_sub(entities.len()));
        for page in pages {
            entities.extend(pull(vec![page])?.pop().ok_or_else(incomplete)?);
        }
        Ok(Self {
            kind: shape.kind,
            dim,
            members: 1,
            entities: entities.into(),
            relations: relations.into(),
        })
    }

    /// The weights before the first training step.
    pub(crate) fn initial(model: &KgeModel, shape: Shape) -> Self {
        let mut tables = model.tables().into_iter().zip(model.widths());
        let [entities, relations] = shape.keys().map(|keys| {
            let (table, width) = tables.next().expect("the model has both tables");
            let mut rows = vec![0.0; keys.len() * width];
            keys.into_iter()
                .zip(rows.chunks_mut(width))
                .for_each(|(key, row)| table.first_row(key, row));
            rows
        });
        let KgeModel { kind, dim, .. } = *model;
        Self { kind, dim, members: 1, entities: entities.into(), relations: relations.into() }
    }

    /// Whether the weights are small enough that no score can overflow. Larger weights count as diverged.
    pub(crate) fn is_bounded(&self) -> bool {
        let largest =
            |rows: &[f32]| rows.iter().fold(0.0_f32, |largest, value| largest.max(value.abs()));
        let (entity, relation) = (largest(&self.entities), largest(&self.relations));
        (8.0 * self.dim as f32 * (entity * entity * relation).max((entity + relation).powi(2)))
            .is_finite()
    }

    /// The score of one answer to one query.
    pub(crate) fn score(&self, query: Query, answer: u32) -> f32 {
        self.kind
            .scoring()
            .metric()
            .score_one(&self.query_rows([query].into_iter()), self.entity(answer))
    }

    /// Composes each query's entity and relation into the vector that candidates are scored against.
    pub(crate) fn query_rows(&self, queries: impl ExactSizeIterator<Item = Query>) -> Vec<f32> {
        let (width, mut rows) =
            (self.kind.relation_dim(self.dim), vec![0.0; queries.len() * self.dim]);
        let (forward, reciprocal) = self.relations.split_at(self.relations.len() / 2);
        for (row, query) in rows.chunks_mut(self.dim).zip(queries) {
            let relations = if query.reciprocal { reciprocal } else { forward };
            self.kind.scoring().query(
                row,
                self.entity(query.entity),
                &relations[query.relation as usize * width..][..width],
            );
        }
        rows
    }
}

/// A kind of model, and how many entities and relations its graph has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    kind: ModelKind,
    pub(crate) entities: usize,
    pub(crate) relations: usize,
}

impl Shape {
    pub(crate) fn new(kind: ModelKind, labels: &Labels) -> Self {
        Self { kind, entities: labels.entities.len(), relations: labels.relations.len() }
    }

    /// The keys of the entity rows and of the relation rows, in the order in which [`Embeddings`] stores them.
    pub(crate) fn keys(self) -> [Vec<u64>; 2] {
        let relations = |reciprocal| {
            (0..self.relations as u32).map(move |relation| relation_key(relation, reciprocal))
        };
        [(0..self.entities as u64).collect(), relations(false).chain(relations(true)).collect()]
    }
}
