//! ComplEx as a [`Model`]: which rows a batch needs, and their gradients.

pub(crate) mod algebra;
mod exp;
pub(crate) mod matrix;
mod softmax;

use std::fmt;

use ps_core::{Adagrad, Error, Result, RowInit, TableName, TableSpec};
use ps_worker::{Batch, Model, Sample, TableView};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use self::softmax::{Contest, Rows, Softmax};
use crate::TripleSample;
use crate::data::Query;

pub(crate) const ENTITIES: &str = "entities";
pub(crate) const RELATIONS: &str = "relations";

const INITIAL_DEVIATION: f32 = 1e-3;

/// The key of a relation's row. It does not depend on the number of relations, so workers that have
/// seen different ones agree on it.
pub(crate) fn relation_key(relation: u32, reciprocal: bool) -> u64 {
    2 * u64::from(relation) + u64::from(reciprocal)
}

/// Which wrong answers each example is contrasted with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Negatives {
    /// Every entity.
    All,
    /// This many entities, drawn with replacement once for the whole batch.
    Sampled(usize),
}

impl Negatives {
    pub(crate) fn count(self, entities: usize) -> usize {
        match self {
            Self::All => entities,
            Self::Sampled(count) => count,
        }
    }
}

impl fmt::Display for Negatives {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Sampled(count) => count.fmt(f),
        }
    }
}

/// ComplEx (Trouillon et al. 2016) with reciprocal relations and N3 regularisation (Lacroix, Usunier
/// and Obozinski 2018), trained with a softmax and Adagrad.
///
/// A fact scores `Re(Σ head · relation · conj(tail))`. The server holds two row tables: `entities`
/// by number, and `relations`, where relation `r` has key `2r` and its reciprocal `2r + 1`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ComplEx {
    /// How many entities there are to draw negatives from.
    pub entities: usize,
    /// The floats in a row, which must be even: the real parts, then the imaginary parts.
    pub dim: usize,
    /// Which wrong answers each example is contrasted with.
    pub negatives: Negatives,
    /// Adagrad's rate.
    pub learning_rate: f64,
    /// The weight of the N3 penalty.
    pub regularization: f64,
    /// Picks the first weights.
    pub seed: u64,
    scratch: Scratch,
}

#[derive(Clone, Debug, Default)]
struct Scratch {
    queries: Vec<f32>,
    query_gradients: Vec<f32>,
    softmax: Softmax,
}

impl ComplEx {
    /// A model of rank 100 with rate 0.1, N3 weight 0.05, and all entities as negatives or 1,000 of
    /// them if there are many.
    pub fn new(entities: usize) -> Self {
        Self {
            entities,
            dim: 200,
            negatives: if entities <= 2500 { Negatives::All } else { Negatives::Sampled(1000) },
            learning_rate: 0.1,
            regularization: 0.05,
            seed: 0,
            scratch: Scratch::default(),
        }
    }

    /// Refuses settings that are out of range.
    pub fn check(&self) -> Result<()> {
        const MAX_DIM: usize = ps_core::limits::MAX_ROW_WIDTH;
        let Self { dim, negatives, learning_rate, regularization, .. } = *self;
        let problem = if !dim.is_multiple_of(2) || !(2..=MAX_DIM).contains(&dim) {
            format!(
                "dim must be even, for the real and imaginary parts, and from 2 to {MAX_DIM}; got {dim}"
            )
        } else if negatives == Negatives::Sampled(0) {
            "negatives must be at least 1, or all".into()
        } else if !(learning_rate > 0.0 && (learning_rate as f32).is_normal()) {
            format!(
                "the learning rate must be above 0 and within the range of f32, got {learning_rate:?}"
            )
        } else if !(regularization >= 0.0 && (regularization as f32).is_finite()) {
            format!("regularization must be finite and at least 0, got {regularization:?}")
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }

    /// The sorted negatives, then each example's given entity, then each example's answer.
    fn entity_keys(&self, batch: &Batch<TripleSample>) -> Result<Vec<u64>> {
        let count = self.entities as u64;
        if let Some(fact) =
            batch.samples().find(|fact| u64::from(fact.head.max(fact.tail)) >= count)
        {
            return Err(Error::invalid(format!(
                "{fact:?} names an entity beyond the model's {count}"
            )));
        }
        let mut keys: Vec<u64> = match self.negatives {
            Negatives::All => (0..count).collect(),
            Negatives::Sampled(draws) => {
                let mut random = Xoshiro256PlusPlus::seed_from_u64(batch.seed());
                (0..draws).map(|_| random.random_range(0..count)).collect()
            }
        };
        keys.sort_unstable();
        keys.extend(questions(batch).map(|(query, _)| u64::from(query.entity)));
        keys.extend(questions(batch).map(|(_, answer)| u64::from(answer)));
        Ok(keys)
    }
}

fn questions(batch: &Batch<TripleSample>) -> impl Iterator<Item = (Query, u32)> {
    batch.examples().map(|(fact, view)| fact.both_ways()[view])
}

fn relation_keys(batch: &Batch<TripleSample>) -> impl Iterator<Item = u64> {
    questions(batch).map(|(query, _)| relation_key(query.relation, query.reciprocal))
}

impl Model for ComplEx {
    type Sample = TripleSample;
    type Error = Error;

    /// A fact asks for its tail, and through the reciprocal for its head.
    const VIEWS: usize = 2;

    fn tables(&self) -> Vec<TableSpec> {
        let init = RowInit::Normal { deviation: INITIAL_DEVIATION, seed: self.seed };
        [ENTITIES, RELATIONS]
            .map(|name| TableSpec::rows(name, self.dim, init, Adagrad::new(self.learning_rate)))
            .into()
    }

    fn rows(&mut self, batch: &Batch<TripleSample>, table: &TableName) -> Result<Vec<u64>> {
        self.check()?;
        if table.as_str() == ENTITIES {
            return self.entity_keys(batch);
        }
        let mut keys: Vec<_> = relation_keys(batch).collect();
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    fn gradients(&mut self, batch: &Batch<TripleSample>, tables: &mut [TableView]) -> Result<f64> {
        let [entities, relations] = tables else {
            return Err(Error::invalid("ComplEx has two tables"));
        };
        let (dim, size, negative_count) =
            (self.dim, batch.len(), self.negatives.count(self.entities));
        let Scratch { queries, query_gradients, softmax } = &mut self.scratch;

        let row_of = |key| relations.keys().partition_point(|&other| other < key) * dim;
        let link_starts: Vec<usize> = relation_keys(batch).map(row_of).collect();
        let (links, link_gradients) = relations.weights_and_gradient::<f32>()?;

        let contest = Contest::new(
            &entities.keys()[..negative_count],
            &entities.keys()[negative_count + size..],
            self.entities,
        );
        let (values, gradients) = entities.weights_and_gradient::<f32>()?;
        let (negatives, rest) = Rows { values, gradients }.split_at(negative_count * dim);
        let (givens, mut answers) = rest.split_at(size * dim);

        queries.resize(size * dim, 0.0);
        for ((query, given), &link) in
            queries.chunks_mut(dim).zip(givens.values.chunks(dim)).zip(&link_starts)
        {
            algebra::multiply(query, given, &links[link..][..dim]);
        }

        query_gradients.resize(size * dim, 0.0);
        let queries = Rows { values: queries, gradients: query_gradients };
        let mut loss = softmax.cross_entropy(&contest, dim, queries, answers.reborrow(), negatives);

        let weight = (self.regularization / size as f64) as f32;
        for (example, &link) in link_starts.iter().enumerate() {
            let (row, link_row) = (example * dim..(example + 1) * dim, link..link + dim);
            let (given, given_gradient) =
                (&givens.values[row.clone()], &mut givens.gradients[row.clone()]);
            let (link, link_gradient) = (&links[link_row.clone()], &mut link_gradients[link_row]);
            algebra::add_times_conjugate(given_gradient, &query_gradients[row.clone()], link);
            algebra::add_times_conjugate(link_gradient, &query_gradients[row.clone()], given);
            loss += f64::from(
                algebra::n3(weight, given, given_gradient)
                    + algebra::n3(weight, link, link_gradient)
                    + algebra::n3(
                        weight,
                        &answers.values[row.clone()],
                        &mut answers.gradients[row],
                    ),
            );
        }
        Ok(loss)
    }
}

impl Sample for TripleSample {
    type Model = ComplEx;

    fn usual_model(samples: &[Self]) -> ComplEx {
        ComplEx::new(
            samples.iter().map(|fact| fact.head.max(fact.tail) as usize + 1).max().unwrap_or(0),
        )
    }
}
