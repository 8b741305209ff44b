//! The loss against a plain f64 reference, and the gradients against its finite differences.

use std::collections::BTreeMap;

use ps_core::{Tensor, seed};
use ps_kge::{ComplEx, Negatives, TripleSample};
use ps_worker::{Batch, Model, TableView};

const ENTITIES: usize = 7;
/// Rank 11 leaves a remainder after one vector.
const DIM: usize = 22;

/// For each of the two tables, the rows by key.
type Tables = [BTreeMap<u64, Vec<f64>>; 2];

fn reference_loss(
    model: &ComplEx,
    facts: &[TripleSample],
    negatives: &[u64],
    [entities, relations]: &Tables,
) -> f64 {
    let parts = |row: &[f64], k: usize| (row[k], row[DIM / 2 + k]);
    let n3 = |row: &[f64]| {
        (0..DIM / 2).map(|k| parts(row, k)).map(|(re, im)| re.hypot(im).powi(3)).sum::<f64>()
    };
    let mut total = 0.0;
    for fact in facts {
        for (given, link, answer) in [
            (fact.head, 2 * fact.relation, fact.tail),
            (fact.tail, 2 * fact.relation + 1, fact.head),
        ] {
            let (given, link, answer) =
                (&entities[&given.into()], &relations[&link.into()], u64::from(answer));
            let score = |key: u64| {
                let term = |k| (parts(given, k), parts(link, k), parts(&entities[&key], k));
                (0..DIM / 2)
                    .map(term)
                    .map(|(h, r, t)| (h.0 * r.0 - h.1 * r.1) * t.0 + (h.0 * r.1 + h.1 * r.0) * t.1)
                    .sum::<f64>()
            };
            let stands_for = ENTITIES as f64 / negatives.len() as f64;
            let wrong: f64 = negatives
                .iter()
                .filter(|&&key| key != answer)
                .map(|&key| stands_for * score(key).exp())
                .sum();
            total += (score(answer).exp() + wrong).ln() - score(answer);
            total += model.regularization * (n3(given) + n3(link) + n3(&entities[&answer]));
        }
    }
    total / (2 * facts.len()) as f64
}

fn check(negatives: Negatives, facts: &[TripleSample]) {
    let mut model = ComplEx::new(ENTITIES);
    (model.dim, model.negatives, model.regularization) = (DIM, negatives, 0.07);
    let batch = Batch::new(facts, ComplEx::VIEWS, 3);
    let keys = ["entities", "relations"].map(|table| model.rows(&batch, &table.into()).unwrap());

    let row = |table: u64, key| {
        (0..DIM as u64)
            .map(|k| (seed::derive(seed::derive(table, key), k) % 129) as f64 / 128.0 - 0.5)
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

    let drawn = &keys[0][..keys[0].len() - 2 * batch.len()];
    let loss = model.gradients(&batch, &mut views).unwrap();
    assert!((loss - reference_loss(&model, facts, drawn, &tables)).abs() < 1e-5);

    for (table, view) in views.iter_mut().enumerate() {
        let (_, gradient) = view.weights_and_gradient::<f32>().unwrap();
        for (&key, k) in tables[table].keys().flat_map(|key| [0, 9, 10, 21].map(|k| (key, k))) {
            let rows =
                keys[table].iter().zip(gradient.chunks(DIM)).filter(|(other, _)| **other == key);
            let analytic: f64 = rows.map(|(_, row)| f64::from(row[k])).sum();
            let [above, below] = [1e-5, -1e-5].map(|nudge| {
                let mut tables = tables.clone();
                tables[table].get_mut(&key).unwrap()[k] += nudge;
                reference_loss(&model, facts, drawn, &tables)
            });
            let numeric = (above - below) / 2e-5;
            assert!(
                (analytic - numeric).abs() < 2e-6,
                "table {table}, key {key}, value {k}: {analytic} and {numeric}"
            );
        }
    }
}

fn facts(count: u32) -> Vec<TripleSample> {
    (0..count).map(|i| TripleSample::new(i % 5, i % 3, i * i % 7)).collect()
}

#[test]
fn the_full_softmax_has_the_right_gradients() {
    check(Negatives::All, &facts(6));
}

#[test]
fn sampled_negatives_have_the_right_gradients_even_when_they_repeat_or_hit_the_answer() {
    check(Negatives::Sampled(1), &facts(6));
    check(Negatives::Sampled(19), &facts(6));
}

#[test]
fn a_batch_of_several_blocks_has_the_same_loss_as_its_examples_alone() {
    let run = |copies: usize| {
        let mut model = ComplEx::new(ENTITIES);
        (model.dim, model.negatives) = (2, Negatives::Sampled(20_000));
        let batch = Batch::new(facts(5).repeat(copies), ComplEx::VIEWS, 3);
        let mut views = ["entities", "relations"].map(|table| {
            let keys = model.rows(&batch, &table.into()).unwrap();
            let values: Vec<f32> =
                keys.iter().flat_map(|&key| [(key as f32).sin(), (key as f32).cos()]).collect();
            TableView::new(Some(keys.into()), values.into())
        });
        let loss = model.gradients(&batch, &mut views).unwrap();
        let sums = views.each_mut().map(|view| {
            view.weights_and_gradient::<f32>().unwrap().1.iter().map(|&g| f64::from(g)).sum()
        });
        [loss, sums[0], sums[1]]
    };
    let (one_block, three_blocks) = (run(1), run(17));
    assert!(
        one_block.iter().zip(three_blocks).all(|(a, b)| (a - b).abs() < 1e-4),
        "{one_block:?} {three_blocks:?}"
    );
}
