//! `paramserve similar`: lists an entity's nearest neighbours.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ps_kge::{Lookup, ReadOptions, SavedModel};
use serde_json::json;

use crate::flags::Listing;
use crate::output::predictions::score_to_json;
use crate::output::{Answer, Output, aligned};

#[derive(Debug, Args)]
pub(crate) struct Similar {
    /// The model folder that `train` wrote
    dir: PathBuf,
    /// The entity whose neighbours to list, given by id or name
    #[arg(allow_hyphen_values = true)]
    entity: String,
    #[command(flatten)]
    listing: Listing,
    /// The encoding of the file of candidates [default: UTF-8]
    #[arg(long, value_name = "LABEL", requires = "candidates")]
    encoding: Option<String>,
}

pub(crate) fn run(arguments: &Similar) -> Result<()> {
    answer(arguments, &SavedModel::load(&arguments.dir)?)?.print()
}

pub(crate) fn answer(
    Similar { entity, listing, encoding, .. }: &Similar,
    model: &SavedModel,
) -> Result<Answer> {
    let (labels, lookup) = (model.graph.labels(), Lookup::new(model.graph.labels()));
    let (mut options, mut notes) = (ReadOptions::default(), Vec::new());
    options.encoding.clone_from(encoding);
    let (predictor, entity) =
        (listing.predictor(model, &lookup, &options, &mut notes)?, lookup.entity(entity)?);
    notes.extend(predictor.hidden_neighbours(entity).map(|note| format!("note: {note}")));
    let ranked = (1_usize..).zip(predictor.similar(entity));
    if listing.format.is_text() {
        let row = |(rank, (entity, score)): (usize, (u32, f32))| {
            [rank.to_string(), format!("{score:.3}"), labels.describe(entity)]
        };
        return Ok(Answer {
            output: Output::Text(aligned([" rank", " likeness", "entity"], ranked.map(row))),
            notes,
        });
    }
    let row = |(rank, (entity, score)): (usize, (u32, f32))| {
        [
            json!(rank),
            json!(labels.entities[entity as usize]),
            json!(labels.display_name(entity)),
            json!(labels.entity_type(entity)),
            score_to_json(score),
        ]
    };
    let output = listing.format.rows(
        "neighbours",
        ["rank", "entity", "name", "type", "score"],
        ranked.map(row),
    )?;
    Ok(Answer { output, notes })
}
