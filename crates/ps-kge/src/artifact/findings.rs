//! The first part of the report: how good the model is, what it predicts, and how far its probabilities hold.

use std::fmt::{self, Formatter};

use super::Report;
use super::html::{Escaped, decimal, table};
use super::svg::{Plot, Series};
use crate::eval::{Classification, Metrics};
use crate::graph::Split;
use crate::predict::Prediction;

/// The report lists this many new triples for each of this many relations.
const PREDICTIONS: usize = 20;
const RELATIONS: usize = 3;
/// A relation whose pairs take more than this to score is left to `predict`.
const MAX_PAIR_FLOPS: f64 = 2e11;
/// With fewer test triples than this, a score is mostly noise.
const FEW_TRIPLES: usize = 30;

impl Report<'_> {
    pub(super) fn quality(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let targets: Vec<_> = self.model.graph.targets().collect();
        let subject =
            if targets.is_empty() { "missing triples".into() } else { targets.join(", ") };
        write!(f, "<h2>How well it predicts {}</h2>", Escaped(&subject))?;
        let Some(test) = self.test else {
            return f.write_str("<p>There is no triple to test on, so the model has no score.</p>");
        };
        let (own, baseline) = (test.overall, test.baseline);
        let verdict = if own.mrr > baseline.mrr {
            format!("Its MRR is {:.1} times the baseline's.", own.mrr / baseline.mrr)
        } else {
            "It does not beat the baseline, so do not rely on its predictions.".into()
        };
        write!(
            f,
            "<p class=lead>The right answer is among its first ten for <b>{:.0}%</b> of the test questions, against {:.0}% for \
             a baseline that only knows which entities are frequent. {verdict}</p>",
            100.0 * own.hits_at_10,
            100.0 * baseline.hits_at_10
        )?;
        let rows = [
            ("The model", own),
            ("… asked for tails", test.tails),
            ("… asked for heads", test.heads),
            ("Frequency baseline", baseline),
        ];
        let rows = rows
            .into_iter()
            .chain(self.trained.untrained.map(|untrained| ("Untrained", untrained)));
        let row = |(name, Metrics { mrr, hits_at_1, hits_at_3, hits_at_10, .. }): (&str, _)| {
            [name.into(), decimal(mrr), decimal(hits_at_1), decimal(hits_at_3), decimal(hits_at_10)]
        };
        table(f, ["", "MRR", "Hits@1", "Hits@3", "Hits@10"], rows.map(row))?;
        write!(
            f,
            "<p class=aside>Each of {} test triples is ranked among all entities, for its tail and for its head. MRR is the mean of 1 / rank.{}{}</p>",
            own.triples,
            if own.triples < FEW_TRIPLES { " So few give only a rough figure." } else { "" },
            if self.model.is_refitted {
                " The saved model was then trained again, on all triples."
            } else {
                ""
            }
        )
    }

    /// The best new triples of the targets, or else of the relations with the most test triples.
    pub(super) fn predictions(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (graph, predictor) = (&self.model.graph, self.model.predictor(PREDICTIONS));
        let labels = graph.labels();
        let mut relations: Vec<_> = (0..labels.relations.len() as u32)
            .filter(|&relation| graph.is_target(relation))
            .collect();
        let place = |name: &String| {
            self.test.and_then(|test| test.relations.iter().position(|own| own.relation == *name))
        };
        relations.sort_by_cached_key(|&relation| {
            place(&labels.relations[relation as usize]).unwrap_or(usize::MAX)
        });
        for relation in relations.into_iter().take(RELATIONS) {
            write!(
                f,
                "<h2>Best new triples of {}</h2>",
                Escaped(&labels.relations[relation as usize])
            )?;
            let [heads, tails] = predictor.pair_counts(relation);
            let is_cheap = 4.0 * heads as f64 * tails as f64 * self.model.embeddings.dim() as f64
                <= MAX_PAIR_FLOPS;
            let Some(Ok(best)) = is_cheap.then(|| predictor.new_pairs(relation)) else {
                f.write_str("<p>It has too many pairs to score here. <code>paramserve predict</code> lists them.</p>")?;
                continue;
            };
            let members = self.model.embeddings.members();
            let row = |(rank, Prediction { triple, score, probability, agreement, .. }): (
                usize,
                Prediction,
            )| {
                let [head, tail] = [triple.head, triple.tail].map(|entity| labels.describe(entity));
                let agreement =
                    agreement.map(|share| format!("{:.0} of {members}", share * members as f64));
                let probability = probability.map(decimal);
                [
                    rank.to_string(),
                    head,
                    tail,
                    format!("{score:.2}"),
                    probability.unwrap_or("–".into()),
                    agreement.unwrap_or("–".into()),
                ]
            };
            f.write_str("<div class=pairs>")?;
            table(
                f,
                ["", "Head", "Tail", "Score", "Probability", "Models that agree"],
                (1..).zip(best).map(row),
            )?;
            write!(
                f,
                "</div><p class=aside>The best of the pairs that the graph lacks, among the relation's {heads} heads and {tails} tails.{}</p>",
                if members > 1 {
                    format!(" A model agrees if the pair is in its own top {PREDICTIONS}.")
                } else {
                    String::new()
                }
            )?;
        }
        Ok(())
    }

    pub(super) fn calibration(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("<h2>How far the probabilities hold</h2>")?;
        let Some(calibration) = &self.model.calibration else {
            return f.write_str("<p>There is no validation triple to calibrate on, so the model gives no probabilities.</p>");
        };
        if let Some(Classification {
            accuracy,
            auc,
            calibration_error,
            true_triples,
            false_triples,
            bins,
        }) = self.reliability
        {
            let points = bins.iter().map(|bin| {
                (bin.probability, bin.true_share, Some(format!("{} triples", bin.triples)))
            });
            let kind = match (calibration.false_triples, calibration.corruptions) {
                (0, _) => "corrupted",
                _ if self.model.graph.false_triples(Split::Test).len() < *false_triples => {
                    "false or corrupted"
                }
                _ => "false",
            };
            let series = vec![
                Series { name: "the model".into(), points: points.collect() },
                Series { name: "ideal".into(), points: vec![(0.0, 0.0, None), (1.0, 1.0, None)] },
            ];
            write!(
                f,
                "{}<p>On {true_triples} test triples and {false_triples} {kind} ones, weighted to the share below, the accuracy is {accuracy:.3}, the AUC {auc:.3} \
                 and the calibration error {calibration_error:.3}.</p>",
                Plot::shares("Share of test triples that are true", "probability given", series)
            )?;
        }
        write!(
            f,
            "<p class=aside>{calibration} Where fewer are, as among all pairs, the chances are lower.</p>"
        )
    }
}
