//! Formats the summary that `train` prints at the end, as text or JSON.

use std::path::Path;

use ps_coordinator::SimdLevel;
use ps_kge::{Loss, Negatives, Report, Settings};
use serde_json::{Value, json};

use crate::output::predictions::calibration_to_json;
use crate::output::{counted, grouped, results, rounded};

pub(crate) fn text(
    Report { model, members, trained, test, stats, .. }: Report<'_>,
    folder: &Path,
    shows_predictions: bool,
) -> String {
    let mut sections = vec![match test.zip(trained.untrained) {
        Some((test, untrained)) => {
            format!("\n{}", results::scores(model, test, &[("untrained", untrained)]))
        }
        None => "\nThere is no triple to test on, so the model has no score.".into(),
    }];
    sections.extend(test.and_then(results::classification));
    let (epochs, kept) = (
        counted(trained.epochs, "epoch"),
        format!(
            "epoch {}, with regularization {}",
            trained.best_epoch,
            rounded(trained.regularization)
        ),
    );
    let (work, saved) = match members {
        None => (
            epochs,
            format!(
                "{kept}{}",
                if model.is_refitted { " and refitted on all triples" } else { "" }
            ),
        ),
        Some(Settings { model: own, epochs: each, .. }) => {
            let (count, each) =
                (model.embeddings.members() as u64, counted(each.unwrap_or_default(), "epoch"));
            (
                format!(
                    "{epochs}, and {} of {each} with regularization {},",
                    counted(count - 1, "more model"),
                    rounded(own.regularization)
                ),
                format!(
                    "the average of {count} models{}",
                    if model.is_refitted { ", each refitted on all triples" } else { "" }
                ),
            )
        }
    };
    sections.push(format!(
        "Trained {work} in {:.1} s: {} triples/s, mean staleness {:.1}.\nSaved {saved}, in {}",
        trained.train_time.as_secs_f64(),
        grouped(trained.triples_per_second() as usize),
        stats.avg_staleness,
        folder.display()
    ));
    sections.push(match &model.calibration {
        _ if shows_predictions => results::predictions(model),
        Some(calibration) => calibration.to_string(),
        None => {
            "There is no validation triple to calibrate on, so the model gives no probabilities."
                .into()
        }
    });
    sections.join("\n\n")
}

pub(crate) fn json(
    Report { model, settings, members, trained, test, stats, warnings, .. }: Report<'_>,
    folder: &Path,
    device: &str,
) -> Value {
    let (loss, margin) = match settings.model.loss {
        Loss::Margin(margin) => ("margin", Some(margin)),
        Loss::Adversarial(margin) => ("adversarial", Some(margin)),
        _ => ("softmax", None),
    };
    json!({
        "test": test,
        "untrained": trained.untrained,
        "valid_mrr": trained.valid_mrr,
        "valid_triples": settings.validation_triples(&model.graph),
        "targets": model.graph.targets().collect::<Vec<_>>(),
        "refit": model.is_refitted,
        "probabilities": calibration_to_json(model),
        "epochs": trained.epochs,
        "best_epoch": trained.best_epoch,
        "history": trained.history,
        "train_seconds": trained.train_time.as_secs_f64(),
        "triples_per_second": trained.triples_per_second(),
        "avg_staleness": stats.avg_staleness,
        "device": device,
        "simd": SimdLevel::best().name(),
        "out": folder.to_string_lossy(),
        "warnings": warnings,
        "settings": {
            "model": settings.model.kind,
            "loss": loss,
            "margin": margin,
            "dim": settings.model.dim,
            "ensemble": model.embeddings.members(),
            "member_epochs": members.and_then(|own| own.epochs),
            "member_regularization": members.map(|own| own.model.regularization),
            "negatives": match settings.model.negatives {
                Negatives::Sampled(count) => json!(count),
                other => json!(other),
            },
            "batch_size": settings.batch_size,
            "lr": settings.model.learning_rate,
            "regularization": trained.regularization,
            "relation_weight": settings.model.relation_weight,
            "seed": settings.model.seed,
            "workers": settings.workers,
            "shards": stats.shards,
            "consistency": stats.consistency.to_string(),
        },
    })
}
