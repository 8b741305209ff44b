//! Formats what `predict` and `score` say of a triple, and of their probabilities.

use ps_kge::{Prediction, SavedModel};
use serde_json::{Value, json};

use super::{Answer, Output};

/// How many rows of a file get a warning of their own.
const MOST_WARNINGS: usize = 10;
/// With fewer true triples than this, a calibration is mostly noise.
const FEW_TRIPLES: usize = 30;

/// The ids and display names of the head, the relation and the tail.
pub(crate) fn names(model: &SavedModel, Prediction { triple, .. }: &Prediction) -> [Value; 5] {
    let labels = model.graph.labels();
    let [head, tail] = [triple.head, triple.tail].map(|entity| &*labels.entities[entity as usize]);
    let relation = &labels.relations[triple.relation as usize];
    [head, labels.display_name(triple.head), relation, tail, labels.display_name(triple.tail)]
        .map(Value::from)
}

/// The head, the relation and the tail for a table of text.
pub(crate) fn described(model: &SavedModel, Prediction { triple, .. }: &Prediction) -> [String; 3] {
    let labels = model.graph.labels();
    [
        labels.describe(triple.head),
        labels.relations[triple.relation as usize].clone(),
        labels.describe(triple.tail),
    ]
}

pub(crate) fn known(prediction: &Prediction) -> String {
    let known = prediction.known.map(|split| format!("known ({split})"));
    known.or(prediction.is_known_false.then(|| "known to be false".into())).unwrap_or_default()
}

pub(crate) fn probability(prediction: &Prediction) -> String {
    prediction.probability.map(|probability| format!("{probability:.3}")).unwrap_or_default()
}

/// Converts a score to JSON with the shortest digits of its `f32`. Widening to `f64` would add spurious digits.
pub(crate) fn score_to_json(score: f32) -> Value {
    json!(score.to_string().parse::<f64>().ok())
}

/// Warnings for the first rows of a file that have a problem, and a count of the others.
pub(crate) fn row_warnings(mut problems: impl Iterator<Item = String>) -> Vec<String> {
    let mut warnings: Vec<_> = problems
        .by_ref()
        .take(MOST_WARNINGS)
        .map(|problem| format!("warning: {problem}"))
        .collect();
    let more = problems.count();
    warnings.extend((more > 0).then(|| format!("warning: and so on, for {more} more")));
    warnings
}

/// What the probabilities of `model` were calibrated on, or `null`.
pub(crate) fn calibration_to_json(model: &SavedModel) -> Value {
    json!(model.calibration.as_ref().map(|own| {
        let against = match (own.false_triples, own.corruptions) {
            (0, _) => "corruptions",
            (_, 0) => "false triples",
            _ => "false triples and corruptions",
        };
        json!({
            "calibrated_against": against,
            "true_share": own.true_share,
            "true_triples": own.true_triples,
            "false_triples": own.false_triples,
            "corruptions": own.corruptions,
            "carried_over": own.is_carried_over,
        })
    }))
}

/// Completes the answer that lists `predictions`, with what their probabilities mean or why they lack one.
pub(crate) fn answer<'a>(
    model: &SavedModel,
    mut predictions: impl Iterator<Item = &'a Prediction>,
    mut output: Output,
    mut notes: Vec<String>,
) -> Answer {
    match &model.calibration {
        None if model.is_refitted && !model.graph.targeted(model.graph.valid()).is_empty() => {
            notes.push("note: the model was refitted without a calibration, so it has no probabilities; train it again".into());
        }
        None => notes.push(
            "note: the model had no validation triples to calibrate on, so it has no probabilities"
                .into(),
        ),
        Some(calibration) => {
            if predictions.any(|prediction| prediction.probability.is_none()) {
                let targets = model.graph.targets().collect::<Vec<_>>().join(", ");
                notes.push(format!(
                    "note: only the model's targets have probabilities, which are {targets}"
                ));
            }
            if calibration.true_triples < FEW_TRIPLES {
                notes.push(format!(
                    "warning: the probabilities rest on only {} held-out triples",
                    calibration.true_triples
                ));
            }
            notes.extend(matches!(output, Output::Text(_)).then(|| calibration.to_string()));
        }
    }
    if let Output::Json(object) = &mut output {
        (object["probabilities"], object["warnings"]) = (calibration_to_json(model), json!(notes));
    }
    Answer { output, notes }
}
