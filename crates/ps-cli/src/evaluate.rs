//! `paramserve evaluate`.

use anyhow::{Context, Result};
use ps_kge::{HeldOut, SavedModel};
use serde_json::json;

use crate::arguments::Evaluate;
use crate::console::{grouped, note, print};
use crate::results;

pub(crate) fn run(arguments: &Evaluate) -> Result<()> {
    let SavedModel { graph, embeddings, .. } = SavedModel::load(&arguments.dir)?;
    let test = match &arguments.data {
        None => embeddings
            .evaluate(&graph)
            .context("the model's graph has no test triples; name a file of some")?,
        Some(path) => {
            let held_out = HeldOut::read(path, &graph)?;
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
            embeddings.evaluate_on(&held_out, &graph)
        }
    };
    if arguments.json {
        return print(json!({ "test": test }));
    }
    print(format_args!(
        "Filtered ranking of {} test triples\n{}",
        grouped(test.triples),
        results::scores(&[("trained", test)])
    ))
}
