//! Lays out scores and sample predictions for people.

use std::fmt::Write;

use ps_kge::{Embeddings, Graph, Metrics, TripleSample};

const PREDICTIONS: usize = 5;

/// A table with one row for each named model.
pub(crate) fn scores(rows: &[(&str, Metrics)]) -> String {
    let mut table = format!("{:<12}{:>8}{:>9}{:>9}{:>9}", "", "MRR", "Hits@1", "Hits@3", "Hits@10");
    for (name, Metrics { mrr, hits_at_1, hits_at_3, hits_at_10, .. }) in rows {
        let _ = write!(
            table,
            "\n{name:<12}{mrr:>8.4}{hits_at_1:>9.4}{hits_at_3:>9.4}{hits_at_10:>9.4}"
        );
    }
    table
}

/// For the first few test facts, the best tail that the model was not trained on.
pub(crate) fn predictions(graph: &Graph, embeddings: &Embeddings) -> String {
    let labels = graph.labels();
    let mut text = String::from("Its best new answers, for facts that it never saw:");
    for &TripleSample { head, relation, .. } in graph.test().iter().take(PREDICTIONS) {
        let mut scores = embeddings.score_tails(head, relation);
        for known in
            graph.train().iter().filter(|fact| (fact.head, fact.relation) == (head, relation))
        {
            scores[known.tail as usize] = f32::NEG_INFINITY;
        }
        let Some((tail, _)) = (0..).zip(scores).max_by(|(_, a), (_, b)| a.total_cmp(b)) else {
            continue;
        };
        let is_true = graph.facts().any(|fact| fact == TripleSample::new(head, relation, tail));
        let _ = write!(
            text,
            "\n  {:<22}{:<18}{:<22}{}",
            labels.entities[head as usize],
            labels.relations[relation as usize],
            labels.entities[tail as usize],
            if is_true { "right" } else { "wrong" }
        );
    }
    text
}
