//! Formats evaluation scores and sample predictions as text.

use ps_kge::{
    Classification, Evaluation, Metrics, Predictor, Question, RelationScores, SavedModel, Split,
    TripleSample,
};

use super::{aligned, grouped};

const PREDICTIONS: usize = 5;

/// Formats a heading and a table of metrics: the trained model, the rows in `more`, and the frequency baseline.
pub(crate) fn scores(model: &SavedModel, test: &Evaluation, more: &[(&str, Metrics)]) -> String {
    let targets: Vec<_> = model.graph.targets().collect();
    let of = if targets.is_empty() { String::new() } else { format!(" of {}", targets.join(", ")) };
    let rows = [("trained", test.overall)]
        .into_iter()
        .chain(more.iter().copied())
        .chain([("by frequency", test.baseline)]);
    let row = |(name, Metrics { mrr, hits_at_1, hits_at_3, hits_at_10, .. }): (&str, _)| {
        [name.into(), decimal(mrr), decimal(hits_at_1), decimal(hits_at_3), decimal(hits_at_10)]
    };
    let table = aligned(["", " MRR", " Hits@1", " Hits@3", " Hits@10"], rows.map(row));
    format!("Filtered ranking of {} test triples{of}\n{table}", grouped(test.overall.triples))
}

pub(crate) fn classification(test: &Evaluation) -> Option<String> {
    let Classification { accuracy, auc, calibration_error, true_triples, false_triples, .. } =
        *test.classification.as_ref()?;
    Some(format!(
        "Telling {} true test triples from {} false ones\naccuracy {accuracy:.4}, AUC {auc:.4}, calibration error {calibration_error:.4}",
        grouped(true_triples),
        grouped(false_triples)
    ))
}

pub(crate) fn by_relation(test: &Evaluation) -> String {
    let row = |RelationScores { relation, overall, tails_mrr, heads_mrr, baseline_mrr, .. }: &RelationScores| {
        let [mrr, tails, heads, hits, baseline] = [overall.mrr, *tails_mrr, *heads_mrr, overall.hits_at_10, *baseline_mrr].map(decimal);
        [grouped(overall.triples).to_string(), mrr, tails, heads, hits, baseline, relation.clone()]
    };
    aligned(
        [" triples", " MRR", " tails", " heads", " Hits@10", " by frequency", "relation"],
        test.relations.iter().map(row),
    )
}

/// Formats, for each of the first few test triples, the best predicted tail that is not in the training set.
pub(crate) fn predictions(SavedModel { graph, embeddings, .. }: &SavedModel) -> String {
    let (labels, asked) = (graph.labels(), graph.test().iter().take(PREDICTIONS));
    let questions: Vec<_> = asked
        .map(|&TripleSample { head, relation, .. }| Question::Tail { head, relation })
        .collect();
    let lines =
        Predictor::new(graph, embeddings, 100).answer(&questions).into_iter().filter_map(|list| {
            let best =
                list.into_iter().find(|prediction| prediction.known != Some(Split::Train))?;
            let (triple, verdict) =
                (best.triple, if best.known.is_some() { "right" } else { "wrong" });
            let relation = &labels.relations[triple.relation as usize];
            Some(format!(
                "\n  {:<22}{relation:<18}{:<22}{verdict}",
                labels.describe(triple.head),
                labels.describe(triple.tail)
            ))
        });
    format!("Its best new answers, for triples that it never saw:{}", lines.collect::<String>())
}

fn decimal(value: f64) -> String {
    format!("{value:.4}")
}
