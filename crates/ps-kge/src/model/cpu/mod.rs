//! The CPU training step. [`KgeModel`] implements [`Model`]: it lists the rows that a batch needs, and computes their
//! gradients.

mod batch_loss;
mod distinct;
mod relation;

use std::f32::consts::PI;
use std::fmt;
use std::str::FromStr;

use ps_core::advanced::prefetch;
use ps_core::{Adagrad, Error, Result, RowInit, TableName, TableSpec};
use ps_worker::{Batch, Model, Sample, TableView};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub(crate) use self::batch_loss::BatchLoss;
use self::batch_loss::Rows;
use self::distinct::{Distinct, Questions};
#[cfg(feature = "gpu")]
pub(crate) use self::relation::PHASE_PAIR_SCALE;
use self::relation::RelationLoss;
use super::scoring::{Loss, Metric, Row, algebra};
use crate::base::{self, ModelKind, TripleSample};

pub(crate) const ENTITIES: &str = "entities";
pub(crate) const RELATIONS: &str = "relations";

/// The learning rate of RotatE's angles, as a multiple of the learning rate of the entities.
const PHASE_RATE: f64 = 4.0;

/// The key of a relation's row. The key does not depend on the number of relations, so workers that have seen different
/// relations agree on it.
pub(crate) fn relation_key(relation: u32, reciprocal: bool) -> u64 {
    2 * u64::from(relation) + u64::from(reciprocal)
}

/// The negative samples that each example's answer is scored against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Negatives {
    /// Every entity.
    All,
    /// This many entities, drawn with replacement once for the whole batch.
    Sampled(usize),
}

impl FromStr for Negatives {
    type Err = base::Error;

    fn from_str(text: &str) -> base::Result<Self> {
        match text {
            "all" => Ok(Self::All),
            count => count
                .parse()
                .map(Self::Sampled)
                .map_err(|_| base::Error::setting("expected a number, or all")),
        }
    }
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

/// A model with reciprocal relations and N3 regularization (Lacroix, Usunier and Obozinski 2018), trained with Adagrad.
///
/// The server holds two row tables: `entities` by number, and `relations`, where relation `r` has key
/// `2r` and its reciprocal `2r + 1`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KgeModel {
    /// The scoring function.
    pub kind: ModelKind,
    /// The loss that training minimizes.
    pub loss: Loss,
    /// The number of entities, from which negative samples are drawn.
    pub entities: usize,
    /// The number of floats in an entity's embedding. A complex embedding holds its real parts, then its imaginary
    /// parts.
    pub dim: usize,
    /// The negative samples that each example's answer is scored against.
    pub negatives: Negatives,
    /// Adagrad's learning rate.
    pub learning_rate: f64,
    /// The weight of the N3 penalty.
    pub regularization: f64,
    /// The weight of the relation prediction loss (Chen et al. 2021), or 0 to disable it.
    pub relation_weight: f64,
    /// The number of relations, without reciprocals. Only relation prediction needs it.
    pub relations: usize,
    /// The seed of the initial weights.
    pub seed: u64,
    /// How many threads share each batch.
    pub(crate) threads: usize,
    scratch: Scratch,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Scratch {
    queries: Vec<f32>,
    query_gradients: Vec<f32>,
    batch_loss: batch_loss::Scratch,
    relation: relation::Scratch,
}

impl KgeModel {
    /// A model with 200 dimensions, the softmax loss and the default learning rate of `kind`. The negative samples are
    /// all entities, or 1,000 draws if there are more than 2,500 entities. Models that score by dot product get an N3
    /// weight of 0.05.
    pub fn new(kind: ModelKind, entities: usize) -> Self {
        Self {
            kind,
            loss: Loss::Softmax,
            entities,
            dim: 200,
            negatives: if entities <= 2500 { Negatives::All } else { Negatives::Sampled(1000) },
            learning_rate: kind.scoring().defaults(0).1,
            regularization: if kind.scoring().metric() == Metric::Dot { 0.05 } else { 0.0 },
            relation_weight: 0.0,
            relations: 0,
            seed: 0,
            threads: 1,
            scratch: Scratch::default(),
        }
    }

    /// Fails if a setting is out of range.
    pub fn check(&self) -> base::Result<()> {
        const MAX_DIM: usize = ps_core::limits::MAX_ROW_WIDTH;
        let Self { dim, negatives, learning_rate, regularization, relation_weight, .. } = *self;
        let problem = if !(1..=MAX_DIM).contains(&dim) {
            format!("dim must be from 1 to {MAX_DIM}, got {dim}")
        } else if self.kind.scoring().is_complex() && !dim.is_multiple_of(2) {
            format!(
                "dim must be even for {}, to hold real and imaginary parts; got {dim}",
                self.kind
            )
        } else if let Some(margin) =
            self.loss.margin().filter(|margin| !(0.0..f32::INFINITY).contains(margin))
        {
            format!("the margin must be finite and at least 0, got {margin:?}")
        } else if negatives == Negatives::Sampled(0) {
            "negatives must be at least 1, or all".into()
        } else if !(learning_rate > 0.0 && (learning_rate as f32).is_normal()) {
            format!(
                "the learning rate must be above 0 and within the range of f32, got {learning_rate:?}"
            )
        } else if !(regularization >= 0.0 && (regularization as f32).is_finite()) {
            format!("regularization must be finite and at least 0, got {regularization:?}")
        } else if !(relation_weight >= 0.0 && (relation_weight as f32).is_finite()) {
            format!("the relation weight must be finite and at least 0, got {relation_weight:?}")
        } else if relation_weight > 0.0 && self.relations == 0 {
            "a relation weight needs the number of relations".into()
        } else {
            return Ok(());
        };
        Err(base::Error::setting(problem))
    }

    /// Fails if a setting is invalid, or if `batch` names an entity beyond the model's. With relation prediction, the
    /// relations are checked too.
    pub(crate) fn check_batch(&self, batch: &Batch<TripleSample>) -> Result<()> {
        self.check().map_err(|problem| Error::invalid(problem.to_string()))?;
        let beyond = |what, number: u32, count| {
            Err(Error::invalid(format!(
                "a triple names {what} {number}, which is beyond the model's {count}"
            )))
        };
        batch.samples().try_for_each(|triple| match triple.head.max(triple.tail) {
            entity if entity as usize >= self.entities => beyond("entity", entity, self.entities),
            _ if self.relation_weight > 0.0 && triple.relation as usize >= self.relations => {
                beyond("relation", triple.relation, self.relations)
            }
            _ => Ok(()),
        })
    }

    /// The keys of the negative samples of `batch`, in ascending order.
    pub(crate) fn negatives_of(&self, batch: &Batch<TripleSample>) -> Vec<u64> {
        let count = self.entities as u64;
        let Negatives::Sampled(draws) = self.negatives else { return (0..count).collect() };
        let mut random = Xoshiro256PlusPlus::seed_from_u64(batch.seed());
        let mut keys: Vec<u64> = (0..draws).map(|_| random.random_range(0..count)).collect();
        keys.sort_unstable();
        keys
    }

    /// The loss of each example's answer against the negative samples.
    pub(crate) fn entity_loss(&self) -> BatchLoss {
        let negatives = self.negatives.count(self.entities);
        let sampling_correction = (self.entities as f32 / negatives as f32).ln();
        BatchLoss {
            metric: self.kind.scoring().metric(),
            loss: self.loss,
            negatives,
            sampling_correction,
            weight: 1.0,
        }
    }

    /// The loss of each example's relation against all relations and reciprocals, if relation prediction is enabled.
    pub(crate) fn relation_loss(&self) -> Option<BatchLoss> {
        let scoring = self.kind.scoring();
        (self.relation_weight > 0.0).then(|| BatchLoss {
            metric: if scoring.has_phases() { Metric::Dot } else { scoring.metric() },
            loss: Loss::Softmax,
            negatives: 2 * self.relations,
            sampling_correction: 0.0,
            weight: self.relation_weight as f32,
        })
    }

    /// The number of candidates in relation prediction, or 0 if it is disabled.
    pub(crate) fn relation_candidates(&self) -> usize {
        self.relation_loss().map_or(0, |loss| loss.negatives)
    }

    /// The floating-point operations in the matrix products of training on `examples` examples.
    pub(crate) fn flops(&self, examples: usize) -> f64 {
        let candidates = self.entity_loss().negatives as f64 + self.relation_candidates() as f64;
        6.0 * examples as f64 * candidates * self.dim as f64
    }

    /// The size of both tables with their optimizer state.
    pub(crate) fn table_bytes(&self) -> u64 {
        let [dim, relation_dim] = self.widths().map(|width| width as u64);
        8 * (self.entities as u64 * dim + 2 * self.relations as u64 * relation_dim)
    }

    /// The optimizers of the entity table and the relation table.
    pub(crate) fn optimizers(&self) -> [Adagrad; 2] {
        let relation_factor = if self.kind.scoring().has_phases() { PHASE_RATE } else { 1.0 };
        [1.0, relation_factor].map(|factor| Adagrad::new(factor * self.learning_rate))
    }

    /// The row widths of the entity table and the relation table.
    pub(crate) fn widths(&self) -> [usize; 2] {
        [self.dim, self.kind.relation_dim(self.dim)]
    }

    /// Returns the N3 penalty of `rows`, and adds its gradients. `uses` counts each row's occurrences in a batch of
    /// `size` examples.
    fn penalize(&self, mut rows: Row<'_>, uses: &[u32], size: usize) -> f64 {
        let n3 =
            if self.kind.scoring().is_complex() { algebra::complex_n3 } else { algebra::real_n3 };
        let penalty = |(number, &uses)| {
            let (row, weight) =
                (rows.row(number, self.dim), self.regularization * f64::from(uses) / size as f64);
            f64::from(n3(weight as f32, row.values, row.gradients))
        };
        uses.iter().enumerate().map(penalty).sum()
    }
}

impl Model for KgeModel {
    type Sample = TripleSample;
    type Error = Error;

    /// Each triple gives two examples: a tail query, and a head query through the reciprocal relation.
    const VIEWS: usize = 2;

    fn tables(&self) -> Vec<TableSpec> {
        let (scoring, [dim, relation_dim], [optimizer, relation_optimizer]) =
            (self.kind.scoring(), self.widths(), self.optimizers());
        let (init, _) = scoring.defaults(self.seed);
        let relation_init = if scoring.has_phases() {
            RowInit::Uniform { bound: PI, seed: self.seed }
        } else {
            init
        };
        vec![
            TableSpec::rows(ENTITIES, dim, init, optimizer),
            TableSpec::rows(RELATIONS, relation_dim, relation_init, relation_optimizer),
        ]
    }

    /// The distinct candidates in ascending order, then any repeated draws, and then the distinct rows of the examples.
    fn rows(&mut self, batch: &Batch<TripleSample>, table: &TableName) -> Result<Vec<u64>> {
        if table.as_str() == ENTITIES {
            self.check_batch(batch)?;
            let (mut draws, mut repeats) = (self.negatives_of(batch), Vec::new());
            draws.dedup_by(|later, earlier| {
                (later == earlier).then(|| repeats.push(*later)).is_some()
            });
            return Ok([draws, repeats, Distinct::entities(batch).keys].concat());
        }
        Ok((0..self.relation_candidates() as u64).chain(Distinct::relations(batch).keys).collect())
    }

    fn gradients(&mut self, batch: &Batch<TripleSample>, tables: &mut [TableView]) -> Result<f64> {
        let [entities, relations] = tables else {
            return Err(Error::invalid("the model has two tables"));
        };
        let (scoring, size, batch_loss) = (self.kind.scoring(), batch.len(), self.entity_loss());
        let ([dim, relation_dim], threads) = (self.widths(), self.threads);
        let (entity_keys, relation_keys) = (Distinct::entities(batch), Distinct::relations(batch));
        let keys = entities.keys()[..batch_loss.negatives].to_vec();
        let pairs = entity_keys.places.as_chunks::<2>().0;
        let (values, gradients) = entities.weights_and_gradient::<f32>()?;
        let (negatives, mut entity_rows) =
            Row { values, gradients }.split_at(batch_loss.negatives * dim);
        let (values, gradients) = relations.weights_and_gradient::<f32>()?;
        let (mut relation_rows, mut loss) = (Row { values, gradients }, 0.0);

        if let Some(batch_loss) = self.relation_loss() {
            let examples = pairs.iter().copied().zip(relation_keys.places.iter().copied());
            let questions = Questions::new(examples, &relation_keys.keys);
            let relation_loss = RelationLoss { scoring, batch_loss, dim, threads, questions };
            loss += relation_loss.add(
                entity_rows.reborrow(),
                relation_rows.reborrow(),
                &mut self.scratch.relation,
            );
            (_, relation_rows) = relation_rows.split_at(batch_loss.negatives * relation_dim);
        }

        let examples = pairs
            .iter()
            .zip(&relation_keys.places)
            .map(|(&[given, answer], &relation)| ([given, relation], answer));
        let Questions { queries: factors, answers } = Questions::new(examples, &entity_keys.keys);
        let Scratch { queries, query_gradients, batch_loss: scratch, .. } = &mut self.scratch;
        queries.resize(factors.len() * dim, 0.0);
        query_gradients.resize(queries.len(), 0.0);
        for (number, (query, &[given, relation])) in
            queries.chunks_mut(dim).zip(&factors).enumerate()
        {
            factors
                .get(number + 1)
                .inspect(|&&[next, _]| prefetch::row(entity_rows.row(next, dim).values));
            scoring.query(
                query,
                entity_rows.row(given, dim).values,
                relation_rows.row(relation, relation_dim).values,
            );
        }
        let queries = Row { values: queries, gradients: query_gradients };
        let rows = Rows { dim, queries, answers: entity_rows.reborrow(), negatives, keys: &keys };
        loss += batch_loss.run(&answers, rows, threads, scratch);
        for (number, (grad, &[given, relation])) in
            query_gradients.chunks(dim).zip(&factors).enumerate()
        {
            factors.get(number + 1).inspect(|&&[next, _]| entity_rows.row(next, dim).prefetch());
            scoring.backward(
                grad,
                entity_rows.row(given, dim),
                relation_rows.row(relation, relation_dim),
            );
        }
        if self.regularization > 0.0 {
            loss += self.penalize(entity_rows, &entity_keys.uses, size);
            if !scoring.has_phases() {
                loss += self.penalize(relation_rows, &relation_keys.uses, size);
            }
        }
        Ok(loss)
    }
}

/// The default model for triples is ComplEx.
impl Sample for TripleSample {
    type Model = KgeModel;

    fn usual_model(samples: &[Self]) -> KgeModel {
        let entities = samples.iter().map(|triple| triple.head.max(triple.tail) as usize + 1).max();
        let relations = samples.iter().map(|triple| triple.relation as usize + 1).max();
        KgeModel {
            relations: relations.unwrap_or(0),
            ..KgeModel::new(ModelKind::ComplEx, entities.unwrap_or(0))
        }
    }
}
