//! Every strategy against its equations, written plainly in f64.

use ps_core::AveragingStrategy::*;
use ps_core::*;

use crate::{assert_close, merges, noise, update, values};

struct Reference {
    merge: Merge,
    model: Vec<f64>,
    moments: Vec<[f64; 2]>,
    rounds: i32,
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

/// The `keep` best nodes.
fn krum(models: &[Vec<f64>], faulty: usize, keep: usize) -> Vec<usize> {
    let neighbours = models.len().saturating_sub(faulty + 2).max(1);
    let score = |own: &Vec<f64>| {
        sorted(models.iter().map(|other| distance(own, other)))
            .iter()
            .skip(1)
            .take(neighbours)
            .sum::<f64>()
    };
    let (scores, mut nodes): (Vec<f64>, Vec<_>) =
        models.iter().map(score).zip(0..).unzip::<_, usize, _, _>();
    nodes.sort_by(|&a, &b| scores[a].total_cmp(&scores[b]));
    nodes[..keep].into()
}

impl Reference {
    fn merge(&mut self, updates: &[NodeUpdate]) {
        let clip = |update: &NodeUpdate| -> Vec<f64> {
            let model = values(&update.parameters[0]);
            let norm = distance(&model, &self.model).sqrt();
            let scale = self.merge.max_change.map_or(1.0, |most| (most / (norm + 1e-6)).min(1.0));
            model.iter().zip(&self.model).map(|(new, old)| old + scale * (new - old)).collect()
        };
        let (models, count): (Vec<_>, _) = (updates.iter().map(clip).collect(), updates.len());
        let chosen = match self.merge.strategy {
            Krum { faulty } => krum(&models, faulty, 1),
            MultiKrum { faulty, keep } => krum(&models, faulty, keep),
            _ => (0..count).collect(),
        };
        let weight = |&node: &usize| match self.merge.strategy {
            Arithmetic => 1.0,
            WeightedBySpeed => {
                updates[node].weight / updates[node].compute_time.unwrap().as_secs_f64()
            }
            _ => updates[node].weight,
        };
        let total: f64 = chosen.iter().map(weight).sum();
        let merged = |index: usize| {
            let column = sorted(models.iter().map(|model| model[index]));
            match self.merge.strategy {
                Median => f64::midpoint(column[(count - 1) / 2], column[count / 2]),
                TrimmedMean { .. } => {
                    column[count / 5..count - count / 5].iter().sum::<f64>()
                        / (count - 2 * (count / 5)) as f64
                }
                _ => {
                    chosen.iter().map(|node| weight(node) * models[*node][index]).sum::<f64>()
                        / total
                }
            }
        };
        let merged: Vec<_> = (0..self.model.len()).map(merged).collect();

        self.rounds += 1;
        for ((weight, [m, v]), merged) in self.model.iter_mut().zip(&mut self.moments).zip(merged) {
            let gradient = *weight - merged;
            (*m, *v) = match self.merge.outer {
                Some(Optimizer::Adam(_)) => {
                    (0.9 * *m + 0.1 * gradient, 0.99 * *v + 0.01 * gradient * gradient)
                }
                _ => (0.9 * *m + gradient, *v + gradient * gradient),
            };
            let corrected = |moment: f64, beta: f64| moment / (1.0 - beta.powi(self.rounds));
            *weight -= match (self.merge.strategy, self.merge.outer) {
                (Momentum { .. }, _) => *m,
                (ExponentialMovingAverage { decay }, _) => (1.0 - decay) * gradient,
                (_, Some(Optimizer::Sgd(sgd))) if sgd.nesterov => 0.7 * (gradient + 0.9 * *m),
                (_, Some(Optimizer::Sgd(_))) => 0.5 * *m,
                (_, Some(Optimizer::Adam(_))) => {
                    0.01 * corrected(*m, 0.9) / (corrected(*v, 0.99).sqrt() + 1e-3)
                }
                (_, Some(_)) => 0.01 * gradient / (v.sqrt() + 1e-3),
                (_, None) => gradient,
            };
        }
    }
}

fn compare<T: Float>(merge: Merge, nodes: usize, len: usize, tolerance: f64) {
    let tensor = |seed| Tensor::from(noise(seed, len)).to_dtype(T::DTYPE).unwrap();
    let mut merger = Merger::<T>::new(merge, vec![tensor(0)], &[]).unwrap();
    let mut reference =
        Reference { merge, model: values(&tensor(0)), moments: vec![[0.0; 2]; len], rounds: 0 };
    for round in 1..=2 {
        let updates: Vec<_> =
            (0..nodes).map(|node| update(node, [tensor(1000 * round + node as u64)])).collect();
        let before = reference.model.clone();
        reference.merge(&updates);
        let merged = merger.merge(&updates, &OneThread).unwrap();
        assert_close(&merger.model()[0], &reference.model, tolerance, (merge, nodes));
        let change =
            (distance(&reference.model, &before) / distance(&before, &vec![0.0; len])).sqrt();
        assert!((merged.relative_change - change).abs() < 1e-4 * change);
    }
}

#[test]
fn each_strategy_follows_its_equations_for_1_to_100_nodes() {
    for nodes in 1..=100 {
        for merge in merges(nodes) {
            compare::<f32>(merge, nodes, 67, 1e-5);
            compare::<f64>(merge, nodes, 67, 1e-12);
        }
    }
}

#[test]
fn a_model_of_many_tiles_is_merged_to_its_last_value() {
    for merge in merges(11) {
        compare::<f64>(merge, 11, 70_001, 1e-12);
    }
}
