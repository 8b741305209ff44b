//! `paramserve evaluate`: scores a saved model on test triples.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ps_kge::{Device, HeldOut, ReadOptions, SavedModel, Split};
use serde_json::json;

use crate::flags::{DeviceChoice, FileLayout, Marks, WrongUsage};
use crate::output::predictions::calibration_to_json;
use crate::output::{Answer, Output, grouped, results};

#[derive(Debug, clap::Args)]
pub(crate) struct Evaluate {
    /// The model folder that `train` wrote
    dir: PathBuf,
    /// A file of test triples, or a folder that contains a test file. Triples that the model was trained or validated
    /// on are skipped, and false triples measure the probabilities [default: the model's own test triples]
    data: Option<PathBuf>,
    #[command(flatten)]
    layout: FileLayout,
    #[command(flatten)]
    marks: Marks,
    #[command(flatten)]
    device: DeviceChoice,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Evaluate) -> Result<()> {
    let model = SavedModel::load(&arguments.dir)?;
    let may_classify =
        arguments.data.is_some() || !model.graph.false_triples(Split::Test).is_empty();
    answer(arguments, &if may_classify { model.calibrated() } else { model })?.print()
}

pub(crate) fn answer(
    Evaluate { data, layout, marks, device, json, .. }: &Evaluate,
    model: &SavedModel,
) -> Result<Answer> {
    let options = marks.apply_to(layout.apply_to(ReadOptions::default()));
    ensure!(
        data.is_some() || options == ReadOptions::default(),
        WrongUsage("the flags for reading need DATA".into())
    );
    let (device, mut notes) = (device.open::<Device>()?, Vec::new());
    let test = if let Some(path) = data {
        let held_out =
            HeldOut::read(path, &marks.apply_to(layout.for_model(model)), &model.trained_graph())?;
        notes = notes_on(&held_out, model);
        model.evaluate_on(&device, &held_out)?
    } else {
        notes.extend(model.is_refitted.then(|| {
            "note: the model was refitted on all triples, so this is its score from before that"
                .into()
        }));
        model
            .evaluate(&device)?
            .context("the model's graph has no test triples; name a file of some")?
    };
    if *json {
        let mut object = json!({ "test": test });
        if test.classification.is_some() {
            object["probabilities"] = calibration_to_json(model);
        }
        return Ok(Answer { output: Output::Json(object), notes });
    }
    let sides = [("  its tails", test.tails), ("  its heads", test.heads)];
    let sections = [
        Some(results::scores(model, &test, &sides)),
        results::classification(&test),
        Some(results::by_relation(&test)),
    ];
    notes.extend(
        model
            .calibration
            .as_ref()
            .filter(|_| test.classification.is_some())
            .map(ToString::to_string),
    );
    Ok(Answer {
        output: Output::Text(sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")),
        notes,
    })
}

fn notes_on(held_out: &HeldOut, model: &SavedModel) -> Vec<String> {
    let mut notes: Vec<_> =
        held_out.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    if held_out.seen > 0 {
        notes.push(format!(
            "note: left out {} triples that the model was trained or validated on",
            grouped(held_out.seen)
        ));
    }
    if held_out.unknown > 0 {
        notes.push(format!(
            "warning: {} triples have a name that the model lacks, and count as misses",
            grouped(held_out.unknown)
        ));
    }
    if !held_out.false_triples.is_empty() && model.calibration.is_none() {
        notes.push(
            "warning: the model has no probabilities, so the false triples are not used".into(),
        );
    }
    notes
}
