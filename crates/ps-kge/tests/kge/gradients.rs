//! The loss against a plain f64 reference, and the gradients against its finite differences.

use std::collections::BTreeMap;

use ps_core::{Tensor, seed};
use ps_kge::{KgeModel, Loss, ModelKind, Negatives, TripleSample};
use ps_worker::{Batch, Model, TableView};

const ENTITIES: usize = 7;
/// Rank 11 leaves a remainder after one vector.
const DIM: usize = 22;
const RANK: usize = DIM / 2;

/// For each of the two tables, the rows by key.
type Tables = [BTreeMap<u64, Vec<f64>>; 2];

fn score(kind: ModelKind, head: &[f64], link: &[f64], tail: &[f64]) -> f64 {
    let sum = |len, term: &dyn Fn(usize) -> f64| (0..len).map(term).sum::<f64>();
    let times = |k: usize, (re, im): (f64, f64)| {
        (head[k] * re - head[RANK + k] * im, head[k] * im + head[RANK + k] * re)
    };
    match kind {
        ModelKind::ComplEx => sum(RANK, &|k| {
            let (re, im) = times(k, (link[k], link[RANK + k]));
            re * tail[k] + im * tail[RANK + k]
        }),
        ModelKind::DistMult => sum(DIM, &|k| head[k] * link[k] * tail[k]),
        ModelKind::TransE => -4.0 * sum(DIM, &|k| (head[k] + link[k] - tail[k]).powi(2)).sqrt(),
        ModelKind::TransEL1 => -sum(DIM, &|k| (head[k] + link[k] - tail[k]).abs()) / 3.0,
        _ => {
            -4.0 * sum(RANK, &|k| {
                let (re, im) = times(k, (link[k].cos(), link[k].sin()));
                (re - tail[k]).powi(2) + (im - tail[RANK + k]).powi(2)
            })
            .sqrt()
        }
    }
}

/// The adversarial loss takes its weights from `frozen`.
fn reference_loss(
    model: &KgeModel,
    facts: &[TripleSample],
    negatives: &[u64],
    tables: &Tables,
    frozen: &Tables,
) -> f64 {
    let n3 = |row: &[f64]| match model.kind {
        _ if row.len() == RANK => 0.0,
        ModelKind::ComplEx | ModelKind::RotatE => {
            (0..RANK).map(|k| row[k].hypot(row[RANK + k]).powi(3)).sum()
        }
        _ => row.iter().map(|value| value.abs().powi(3)).sum::<f64>(),
    };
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
                        + ENTITIES as f64 / count * over_wrong(&|key| score(tables, key).exp()))
                    .ln()
                        - truth
                }
            };
            total += model.regularization
                * (n3(&tables[0][&given]) + n3(&tables[1][&link]) + n3(&tables[0][&answer]));
        }
    }
    total / (2 * facts.len()) as f64
}

fn check_all(negatives: Negatives) {
    for &kind in ModelKind::ALL {
        for loss in [Loss::Softmax, Loss::Margin(0.7), Loss::Adversarial(3.0)] {
            let mut model = KgeModel::new(kind, ENTITIES);
            (model.loss, model.dim, model.negatives, model.regularization) =
                (loss, DIM, negatives, 0.07);
            check(model, &facts(6));
        }
    }
}

fn check(mut model: KgeModel, facts: &[TripleSample]) {
    let widths = [DIM, model.kind.relation_dim(DIM)];
    let batch = Batch::new(facts, KgeModel::VIEWS, 3);
    let keys = ["entities", "relations"].map(|table| model.rows(&batch, &table.into()).unwrap());

    let row = |table: u64, key| {
        (0..widths[table as usize] as u64)
            .map(|k| (seed::derive(seed::derive(table, key), k) % 65_537) as f64 / 65_536.0 - 0.5)
            .collect()
    };
    let tables: Tables =
        [0, 1].map(|table| keys[table].iter().map(|&key| (key, row(table as u64, key))).collect());
    let mut views = [0, 1].map(|table| {
        let values: Vec<f32> = keys[table]
            .iter()
            .flat_map(|key| &tables[table][key])
            .map(|&value| value as f32)
            .collect();
        TableView::new(Some(keys[table].as_slice().into()), Tensor::from(values))
    });

    let drawn = &keys[0][..match model.negatives {
        Negatives::Sampled(count) => count,
        _ => ENTITIES,
    }];
    let loss = model.gradients(&batch, &mut views).unwrap();
    let case = format!("{} with {}", model.kind, model.loss);
    assert!((loss - reference_loss(&model, facts, drawn, &tables, &tables)).abs() < 1e-5, "{case}");

    for (table, view) in views.iter_mut().enumerate() {
        let (_, gradient) = view.weights_and_gradient::<f32>().unwrap();
        for (&key, k) in
            tables[table].keys().flat_map(|key| [0, 9, 10, widths[table] - 1].map(|k| (key, k)))
        {
            let rows = keys[table]
                .iter()
                .zip(gradient.chunks(widths[table]))
                .filter(|(other, _)| **other == key);
            let analytic: f64 = rows.map(|(_, row)| f64::from(row[k])).sum();
            let [above, below] = [1e-6, -1e-6].map(|nudge| {
                let mut nudged = tables.clone();
                nudged[table].get_mut(&key).unwrap()[k] += nudge;
                reference_loss(&model, facts, drawn, &nudged, &tables)
            });
            let numeric = (above - below) / 2e-6;
            assert!(
                (analytic - numeric).abs() < 2e-6,
                "{case}, table {table}, key {key}, value {k}: {analytic} and {numeric}"
            );
        }
    }
}

fn facts(count: u32) -> Vec<TripleSample> {
    (0..count).map(|i| TripleSample::new(i % 5, i % 3, i * i % 7)).collect()
}

#[test]
fn every_model_and_loss_has_the_right_gradients_against_all_entities() {
    check_all(Negatives::All);
}

#[test]
fn sampled_negatives_have_the_right_gradients_even_when_they_repeat_or_hit_the_answer() {
    check_all(Negatives::Sampled(1));
    check_all(Negatives::Sampled(19));
}

#[test]
fn a_batch_of_several_blocks_has_the_gradients_of_its_facts_alone() {
    let facts: Vec<_> =
        (0..200).map(|i| TripleSample::new(i * 7 % 61, i % 3, i * i % 97)).collect();
    for (&kind, negatives) in ModelKind::ALL.iter().flat_map(|kind| [(kind, 19), (kind, 300)]) {
        let mut model = KgeModel::new(kind, 100);
        (model.dim, model.negatives, model.regularization) =
            (DIM, Negatives::Sampled(negatives), 0.07);
        // Each batch has the same seed, and so the same negatives.
        let mut add = |facts: &[TripleSample], sums: &mut BTreeMap<_, f64>| {
            let batch = Batch::new(facts, KgeModel::VIEWS, 3);
            let widths = [DIM, kind.relation_dim(DIM)];
            let mut views = [0, 1].map(|table| {
                let keys = model.rows(&batch, &["entities", "relations"][table].into()).unwrap();
                let row = |&key| {
                    (0..widths[table] as u64)
                        .map(move |k| ((key * 31 + k * k) as f32 + table as f32 / 3.0).sin())
                };
                TableView::new(
                    Some(keys.as_slice().into()),
                    keys.iter().flat_map(row).collect::<Vec<_>>().into(),
                )
            });
            let share = facts.len() as f64;
            *sums.entry(None).or_default() += share * model.gradients(&batch, &mut views).unwrap();
            for (table, view) in views.iter_mut().enumerate() {
                let keys = view.keys().to_vec();
                for (place, &slope) in
                    view.weights_and_gradient::<f32>().unwrap().1.iter().enumerate()
                {
                    let value = (table, keys[place / widths[table]], place % widths[table]);
                    *sums.entry(Some(value)).or_default() += share * f64::from(slope);
                }
            }
        };
        let (mut together, mut alone) = (BTreeMap::new(), BTreeMap::new());
        add(&facts, &mut together);
        facts.chunks(1).for_each(|fact| add(fact, &mut alone));
        assert!(together.keys().eq(alone.keys()));
        for ((place, a), b) in together.iter().zip(alone.values()) {
            assert!(
                (a - b).abs() < 1e-3 * (1.0 + b.abs()),
                "{kind}, {negatives} negatives, {place:?}: {a} and {b}"
            );
        }
    }
}
