//! The flags that choose which entities a command ranks, and how many it lists.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use ps_kge::{Lookup, Predictor, ReadOptions, SavedModel};

use crate::output::{Format, grouped};

#[derive(Debug, Args)]
pub(crate) struct Listing {
    /// The number of results to list
    #[arg(long, value_name = "K", default_value_t = 10, value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000_000))]
    top: usize,
    /// Rank only the entities in this file, which is a list or a table with a column of them [default: all entities of a
    /// matching type]
    #[arg(long, value_name = "FILE")]
    pub(crate) candidates: Option<PathBuf>,
    /// Rank the candidates of every type, not only those that match
    #[arg(long)]
    all_types: bool,
    #[command(flatten)]
    pub(crate) format: Format,
}

impl Listing {
    /// Adds a warning to `notes` if the graph lacks some candidates.
    pub(crate) fn predictor<'a>(
        &self,
        model: &'a SavedModel,
        lookup: &Lookup<'_>,
        options: &ReadOptions,
        notes: &mut Vec<String>,
    ) -> Result<Predictor<'a>> {
        let predictor = model.predictor(self.top).all_types(self.all_types);
        let Some(path) = &self.candidates else { return Ok(predictor) };
        let (entities, unknown) = lookup.read_entities(path, options)?;
        notes.extend(unknown.first().map(|name| {
            format!(
                "warning: the graph lacks {} of the candidates, such as {name:?}",
                grouped(unknown.len())
            )
        }));
        Ok(predictor.candidates(entities))
    }
}
