//! `paramserve predict` and `paramserve similar`: rank a saved model's link predictions and nearest entities.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use ps_kge::{Device, Labels, Lookup, Prediction, Predictor, Question, SavedModel};
use serde_json::json;

use crate::flags::DeviceChoice;
use crate::output::{Format, aligned, grouped, note, print};

#[derive(Debug, Args)]
pub(crate) struct Predict {
    /// The model folder that `train` wrote
    dir: PathBuf,
    /// The relation to predict. Without --head or --tail, list its best new (head, tail) pairs
    #[arg(
        long,
        value_name = "NAME",
        required_unless_present = "queries",
        allow_hyphen_values = true
    )]
    relation: Option<String>,
    /// Predict tails for this head entity, given by id or name
    #[arg(long, value_name = "NAME", conflicts_with = "tail", allow_hyphen_values = true)]
    head: Option<String>,
    /// Predict heads for this tail entity, given by id or name
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    tail: Option<String>,
    /// A file of queries: triples with ? in place of the head or the tail to predict
    #[arg(long, value_name = "FILE", conflicts_with_all = ["relation", "head", "tail"])]
    queries: Option<PathBuf>,
    /// Omit triples that are already in the graph
    #[arg(long)]
    novel: bool,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    device: DeviceChoice,
}

#[derive(Debug, Args)]
pub(crate) struct Similar {
    /// The model folder that `train` wrote
    dir: PathBuf,
    /// The entity whose neighbours to list, given by id or name
    #[arg(allow_hyphen_values = true)]
    entity: String,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Debug, Args)]
struct Listing {
    /// The number of results to list
    #[arg(long, value_name = "K", default_value_t = 10, value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000_000))]
    top: usize,
    /// Rank only the entities listed in this file, one per line [default: all entities of a matching type]
    #[arg(long, value_name = "FILE")]
    candidates: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Listing {
    fn predictor<'a>(&self, model: &'a SavedModel, lookup: &Lookup<'_>) -> Result<Predictor<'a>> {
        let predictor = Predictor::new(&model.graph, &model.embeddings, self.top);
        let Some(path) = &self.candidates else { return Ok(predictor) };
        let (entities, unknown) = lookup.read_entities(path)?;
        if let Some(name) = unknown.first() {
            note!(
                "warning: {}: the graph lacks {} of its entities, such as {name:?}",
                path.display(),
                grouped(unknown.len())
            );
        }
        Ok(predictor.candidates(entities))
    }
}

pub(crate) fn run(
    Predict { dir, relation, head, tail, queries, novel, listing, device }: &Predict,
) -> Result<()> {
    let (device, model) = (device.open::<Device>()?, SavedModel::load(dir)?);
    let (labels, lookup) = (model.graph.labels(), Lookup::new(model.graph.labels()));
    let predictor = listing.predictor(&model, &lookup)?.novel(*novel);
    let relation = || lookup.relation(relation.as_deref().unwrap_or_default());
    let answer = |questions: &[Question]| predictor.answer_with(&device, questions);
    let lists = match (queries, head, tail) {
        (Some(path), ..) => answer(&lookup.read_questions(path)?)?,
        (_, Some(head), _) => {
            answer(&[Question::Tail { head: lookup.entity(head)?, relation: relation()? }])?
        }
        (_, _, Some(tail)) => {
            answer(&[Question::Head { relation: relation()?, tail: lookup.entity(tail)? }])?
        }
        _ => vec![predictor.new_pairs_with(&device, relation()?)?],
    };
    if listing.format.is_text() {
        return print(lists.iter().map(|list| text(labels, list)).collect::<Vec<_>>().join("\n\n"));
    }
    let row = |query: usize, rank: usize, Prediction { triple, score, known, .. }: &Prediction| {
        let [head, tail] =
            [triple.head, triple.tail].map(|entity| &labels.entities[entity as usize]);
        let [head_name, tail_name] =
            [triple.head, triple.tail].map(|entity| labels.display_name(entity));
        let relation = &labels.relations[triple.relation as usize];
        [
            json!(query),
            json!(rank),
            json!(head),
            json!(head_name),
            json!(relation),
            json!(tail),
            json!(tail_name),
            score_to_json(*score),
            json!(known.is_some()),
            json!(known),
        ]
    };
    let rows = (1..).zip(&lists).flat_map(|(query, list)| {
        (1..).zip(list).map(move |(rank, prediction)| row(query, rank, prediction))
    });
    listing.format.print(
        "predictions",
        [
            "query",
            "rank",
            "head",
            "head_name",
            "relation",
            "tail",
            "tail_name",
            "score",
            "known",
            "split",
        ],
        rows,
    )
}

pub(crate) fn similar(Similar { dir, entity, listing }: &Similar) -> Result<()> {
    let model = SavedModel::load(dir)?;
    let (labels, lookup) = (model.graph.labels(), Lookup::new(model.graph.labels()));
    let ranked =
        (1_usize..).zip(listing.predictor(&model, &lookup)?.similar(lookup.entity(entity)?));
    if listing.format.is_text() {
        let row = |(rank, (entity, score)): (usize, (u32, f32))| {
            [rank.to_string(), format!("{score:.3}"), labels.describe(entity)]
        };
        return print(aligned([" rank", " likeness", "entity"], ranked.map(row)));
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
    listing.format.print("neighbours", ["rank", "entity", "name", "type", "score"], ranked.map(row))
}

fn text(labels: &Labels, list: &[Prediction]) -> String {
    let row = |(rank, Prediction { triple, score, known, .. }): (usize, &Prediction)| {
        let known = known.map(|split| format!("known ({split})"));
        [
            rank.to_string(),
            format!("{score:.3}"),
            labels.describe(triple.head),
            labels.relations[triple.relation as usize].clone(),
            labels.describe(triple.tail),
            known.unwrap_or_default(),
        ]
    };
    aligned([" rank", " score", "head", "relation", "tail", ""], (1..).zip(list).map(row))
}

/// Converts a score to JSON with the shortest digits of its `f32`. Widening to `f64` would add spurious digits.
fn score_to_json(score: f32) -> serde_json::Value {
    json!(score.to_string().parse::<f64>().ok())
}
