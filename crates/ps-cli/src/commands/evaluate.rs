//! `paramserve evaluate`: scores a saved model on test triples.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ps_kge::{Device, Evaluation, HeldOut, ReadOptions, SavedModel};
use serde_json::json;

use crate::flags::{DeviceChoice, FileLayout, WrongUsage};
use crate::output::{grouped, note, print, results};

#[derive(Debug, clap::Args)]
pub(crate) struct Evaluate {
    /// The model folder that `train` wrote
    dir: PathBuf,
    /// A file of test triples, or a folder that contains a test file. Triples that the model was trained or validated
    /// on are skipped [default: the model's own test triples]
    data: Option<PathBuf>,
    #[command(flatten)]
    layout: FileLayout,
    #[command(flatten)]
    device: DeviceChoice,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Evaluate { dir, data, layout, device, json }: &Evaluate) -> Result<()> {
    let options = layout.apply_to(ReadOptions::default());
    ensure!(
        data.is_some() || options == ReadOptions::default(),
        WrongUsage("the flags for reading need DATA".into())
    );
    let (device, model) = (device.open::<Device>()?, SavedModel::load(dir)?);
    let test = match (data, &model.held_out) {
        (Some(path), _) => on_other_triples(&device, &model, path, &options)?,
        (None, Some(held_out)) => {
            note!("the model was refitted on all triples, so this is its score from before that");
            held_out.clone()
        }
        (None, None) => device
            .evaluate(&model.embeddings, &model.graph)?
            .context("the model's graph has no test triples; name a file of some")?,
    };
    if *json {
        return print(json!({ "test": test }));
    }
    let sides = [("  its tails", test.tails), ("  its heads", test.heads)];
    print(format_args!(
        "{}\n\n{}",
        results::scores(&model, &test, &sides),
        results::by_relation(&test)
    ))
}

fn on_other_triples(
    device: &Device,
    model: &SavedModel,
    path: &Path,
    options: &ReadOptions,
) -> Result<Evaluation> {
    let merged = model.held_out.as_ref().map(|_| model.graph.merged());
    let graph = merged.as_ref().unwrap_or(&model.graph);
    let held_out = HeldOut::read(path, options, graph)?;
    held_out.warnings.iter().for_each(|warning| note!("warning: {warning}"));
    if held_out.seen > 0 {
        note!(
            "left out {} triples that the model was trained or validated on",
            grouped(held_out.seen)
        );
    }
    if held_out.unknown > 0 {
        note!(
            "warning: {} triples have a name that the model lacks, and count as misses",
            grouped(held_out.unknown)
        );
    }
    Ok(device.evaluate_on(&model.embeddings, &held_out, graph)?)
}
