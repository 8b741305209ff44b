//! Each model's loss in plain f64, and a check of any implementation against its finite differences.

use std::collections::BTreeMap;

use ps_core::{Tensor, seed};
use ps_kge::{KgeModel, Loss, ModelKind, Negatives, TripleSample};
use ps_worker::{Batch, Model, TableView};

const TABLES: [&str; 2] = ["entities", "relations"];
pub(crate) const LOSSES: [Loss; 3] = [Loss::Softmax, Loss::Margin(0.7), Loss::Adversarial(3.0)];

/// For each of the two tables, the rows by key.
type Tables = [BTreeMap<u64, Vec<f64>>; 2];

fn score(kind: ModelKind, head: &[f64], link: &[f64], tail: &[f64]) -> f64 {
    let (dim, rank) = (head.len(), head.len() / 2);
    let sum = |len, term: &dyn Fn(usize) -> f64| (0..len).map(term).sum::<f64>();
    let times = |k: usize, (re, im): (f64, f64)| {
        (head[k] * re - head[rank + k] * im, head[k] * im + head[rank + k] * re)
    };
    match kind {
        ModelKind::ComplEx => sum(rank, &|k| {
            let (re, im) = times(k, (link[k], link[rank + k]));
            re * tail[k] + im * tail[rank + k]
        }),
        ModelKind::DistMult => sum(dim, &|k| head[k] * link[k] * tail[k]),
        ModelKind::TransE => -4.0 * sum(dim, &|k| (head[k] + link[k] - tail[k]).powi(2)).sqrt(),
        ModelKind::TransEL1 => -sum(dim, &|k| (head[k] + link[k] - tail[k]).abs()) / 3.0,
        _ => {
            -4.0 * sum(rank, &|k| {
                let (re, im) = times(k, (link[k].cos(), link[k].sin()));
                (re - tail[k]).powi(2) + (im - tail[rank + k]).powi(2)
            })
            .sqrt()
        }
    }
}

fn n3(kind: ModelKind, row: &[f64]) -> f64 {
    let (real, imaginary) = row.split_at(row.len() / 2);
    match kind {
        ModelKind::ComplEx | ModelKind::RotatE => {
            real.iter().zip(imaginary).map(|(a, b)| a.hypot(*b).powi(3)).sum()
        }
        _ => row.iter().map(|value| value.abs().powi(3)).sum(),
    }
}

/// The cross-entropy of `link` among all relations. RotatE is judged by its negative squared distance.
fn relation_loss(
    model: &KgeModel,
    [entities, relations]: &Tables,
    [given, link, answer]: [u64; 3],
) -> f64 {
    let logit =
        |key| match score(model.kind, &entities[&given], &relations[&key], &entities[&answer]) {
            score if model.kind == ModelKind::RotatE => -(score / 4.0).powi(2),
            score => score,
        };
    (0..2 * model.relations as u64).map(|key| logit(key).exp()).sum::<f64>().ln() - logit(link)
}

/// The adversarial loss takes its weights from `frozen`.
fn reference_loss(
    model: &KgeModel,
    facts: &[TripleSample],
    negatives: &[u64],
    tables: &Tables,
    frozen: &Tables,
) -> f64 {
    let (mut total, count) = (0.0, negatives.len() as f64);
    for fact in facts {
        for example in [
            [fact.head, 2 * fact.relation, fact.tail],
            [fact.tail, 2 * fact.relation + 1, fact.head],
        ] {
            let [given, link, answer] = example.map(u64::from);
            let score = |[entities, relations]: &Tables, key| {
                score(model.kind, &entities[&given], &relations[&link], &entities[&key])
            };
            let over_wrong = |term: &dyn Fn(u64) -> f64| {
                negatives.iter().filter(|&&key| key != answer).map(|&key| term(key)).sum::<f64>()
            };
            let truth = score(tables, answer);
            total += match model.loss {
                Loss::Margin(margin) => {
                    over_wrong(&|key| (f64::from(margin) + score(tables, key) - truth).max(0.0))
                        / count
                }
                Loss::Adversarial(margin) => {
                    let (margin, weights) =
                        (f64::from(margin), over_wrong(&|key| score(frozen, key).exp()));
                    (-margin - truth).exp().ln_1p()
                        + over_wrong(&|key| {
                            score(frozen, key).exp() / weights
                                * (margin + score(tables, key)).exp().ln_1p()
                        })
                }
                _ => {
                    (truth.exp()
                        + model.entities as f64 / count
                            * over_wrong(&|key| score(tables, key).exp()))
                    .ln()
                        - truth
                }
            };
            let link_cubes = if model.kind == ModelKind::RotatE {
                0.0
            } else {
                n3(model.kind, &tables[1][&link])
            };
            total += model.regularization
                * (n3(model.kind, &tables[0][&given])
                    + link_cubes
                    + n3(model.kind, &tables[0][&answer]));
            if model.relation_weight > 0.0 {
                total +=
                    model.relation_weight * relation_loss(model, tables, [given, link, answer]);
            }
        }
    }
    total / (2 * facts.len()) as f64
}

/// The loss of one batch, and the gradient of each row that it needs.
#[derive(Debug)]
pub(crate) struct Computed {
    pub(crate) loss: f64,
    pub(crate) gradients: Tables,
}

/// Values from -0.5 to 0.5 that `f32` holds exactly.
fn row(model: &KgeModel, table: usize, key: u64) -> Vec<f64> {
    let width = [model.dim, model.kind.relation_dim(model.dim)][table];
    let value =
        |k| (seed::derive(seed::derive(table as u64, key), k) % 65_537) as f64 / 65_536.0 - 0.5;
    (0..width as u64).map(value).collect()
}

/// Every batch has the same seed, and so the same negatives.
fn batch(facts: &[TripleSample]) -> Batch<TripleSample> {
    Batch::new(facts, KgeModel::VIEWS, 3)
}

/// Runs `actual`, which has the settings of `model`, on both directions of `facts`.
pub(crate) fn compute(
    model: &KgeModel,
    actual: &mut impl Model<Sample = TripleSample, Error = ps_core::Error>,
    facts: &[TripleSample],
) -> Computed {
    let batch = batch(facts);
    let mut views = [0, 1].map(|table| {
        let keys = actual.rows(&batch, &TABLES[table].into()).unwrap();
        let values: Vec<f32> =
            keys.iter().flat_map(|&key| row(model, table, key)).map(|value| value as f32).collect();
        TableView::new(Some(keys.into()), Tensor::from(values))
    });
    let loss = actual.gradients(&batch, &mut views).unwrap();
    let gradients = views.map(|mut view| {
        let (keys, mut sums) = (view.keys().to_vec(), BTreeMap::new());
        let gradient = view.weights_and_gradient::<f32>().unwrap().1;
        for (&key, slopes) in keys.iter().zip(gradient.chunks(gradient.len() / keys.len())) {
            let sum = sums.entry(key).or_insert_with(|| vec![0.0; slopes.len()]);
            sum.iter_mut().zip(slopes).for_each(|(sum, &slope)| *sum += f64::from(slope));
        }
        sums
    });
    Computed { loss, gradients }
}

/// Checks the loss, and some values of the gradient of each row, or of a dozen of them if there are many.
pub(crate) fn check(
    model: &KgeModel,
    facts: &[TripleSample],
    Computed { loss, gradients }: &Computed,
    tolerance: f64,
) {
    let case =
        format!("{} with {}, relation weight {}", model.kind, model.loss, model.relation_weight);
    let keys = model.clone().rows(&batch(facts), &TABLES[0].into()).unwrap();
    let drawn = &keys
        [..if let Negatives::Sampled(count) = model.negatives { count } else { model.entities }];
    let tables: Tables = [0, 1]
        .map(|table| gradients[table].keys().map(|&key| (key, row(model, table, key))).collect());
    let expected = reference_loss(model, facts, drawn, &tables, &tables);
    assert!((loss - expected).abs() < 5.0 * tolerance, "{case}: {loss}, not {expected}");

    for (table, rows) in gradients.iter().enumerate() {
        for (key, slopes) in rows.iter().step_by(rows.len().div_ceil(12)) {
            for k in [0, slopes.len() / 2 - 1, slopes.len() / 2, slopes.len() - 1] {
                let [above, below] = [1e-6, -1e-6].map(|nudge| {
                    let mut nudged = tables.clone();
                    nudged[table].get_mut(key).unwrap()[k] += nudge;
                    reference_loss(model, facts, drawn, &nudged, &tables)
                });
                let (analytic, numeric) = (slopes[k], (above - below) / 2e-6);
                assert!(
                    (analytic - numeric).abs() < tolerance,
                    "{case}, table {table}, key {key}, value {k}: {analytic} and {numeric}"
                );
            }
        }
    }
}
