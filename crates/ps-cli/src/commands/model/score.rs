//! `paramserve score`: gives each triple of a file its score, probability and rank.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ps_kge::{InputRow, Lookup, Prediction, SavedModel};
use serde_json::{Value, json};

use crate::flags::FileLayout;
use crate::output::predictions::{self, score_to_json};
use crate::output::{Answer, Format, Output, aligned, grouped};

#[derive(Debug, Args)]
pub(crate) struct Score {
    /// The model folder that `train` wrote
    dir: PathBuf,
    /// A file of triples, whose entities are given by id or name
    file: PathBuf,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    layout: FileLayout,
}

/// A row of the file, with what the model says of it.
struct Scored<'a> {
    names: &'a [String; 3],
    /// The prediction, with the rank of its tail and that of its head.
    result: Option<(&'a Prediction, [f64; 2])>,
    /// Why the row has no result, or why its result means little.
    problem: Option<String>,
}

pub(crate) fn run(arguments: &Score) -> Result<()> {
    answer(arguments, &SavedModel::load(&arguments.dir)?.calibrated())?.print()
}

pub(crate) fn answer(
    Score { file, format, layout, .. }: &Score,
    model: &SavedModel,
) -> Result<Answer> {
    let rows = Lookup::of(&model.graph).read_triples(file, &layout.for_model(model))?;
    let triples: Vec<_> =
        rows.iter().filter_map(|row| row.meaning.as_ref().ok().copied()).collect();
    let predictor = model.predictor(1);
    let predictions = predictor.score(&triples);
    let mut results = predictions.iter().zip(predictor.ranks(&triples));
    let mut scored = Vec::new();
    for InputRow { names, meaning, .. } in &rows {
        scored.push(match meaning {
            Ok(triple) => {
                Scored { names, result: results.next(), problem: predictor.misfit_of(*triple) }
            }
            Err(problem) => Scored { names, result: None, problem: Some(problem.clone()) },
        });
    }
    let first_problem =
        scored.iter().find(|row| row.result.is_none()).and_then(|row| row.problem.as_ref());
    let notes = first_problem.map(|problem| {
        let (unscored, all) = (grouped(rows.len() - triples.len()), grouped(rows.len()));
        format!(
            "warning: {unscored} of the {all} rows could not be scored. For the first, {problem}"
        )
    });
    let hint = triples
        .is_empty()
        .then(|| "note: if the file's columns were mistaken, name them with --columns".into());
    let output = if format.is_text() {
        let titles = [" score", " probability", " rank", "head", "relation", "tail", ""];
        Output::Text(aligned(titles, scored.iter().map(|row| row.text(model))))
    } else {
        let titles = [
            "head",
            "head_name",
            "relation",
            "tail",
            "tail_name",
            "score",
            "probability",
            "rank",
            "head_rank",
            "spread",
            "known",
            "split",
            "known_false",
            "problem",
        ];
        format.rows("triples", titles, scored.iter().map(|row| row.values(model)))?
    };
    Ok(predictions::answer(
        model,
        predictions.iter(),
        output,
        notes.into_iter().chain(hint).collect(),
    ))
}

impl Scored<'_> {
    fn text(&self, model: &SavedModel) -> [String; 7] {
        let Some((prediction, [rank, _])) = self.result else {
            let [head, relation, tail] = self.names.clone();
            return [
                "-".into(),
                "-".into(),
                "-".into(),
                head,
                relation,
                tail,
                self.problem.clone().unwrap_or_default(),
            ];
        };
        let [head, relation, tail] = predictions::described(model, prediction);
        let remark = self.problem.clone().unwrap_or_else(|| predictions::known(prediction));
        [
            format!("{:.3}", prediction.score),
            predictions::probability(prediction),
            rank.to_string(),
            head,
            relation,
            tail,
            remark,
        ]
    }

    fn values(&self, model: &SavedModel) -> [Value; 14] {
        let prediction = self.result.map(|(prediction, _)| prediction);
        let [head, head_name, relation, tail, tail_name] = prediction.map_or_else(
            || {
                [Some(0), None, Some(1), Some(2), None]
                    .map(|place| json!(place.map(|place| &self.names[place])))
            },
            |prediction| predictions::names(model, prediction),
        );
        let whole = |rank: f64| if rank.fract() == 0.0 { json!(rank as u64) } else { json!(rank) };
        let [rank, head_rank] = self.result.map(|(_, ranks)| ranks.map(whole)).unwrap_or_default();
        [
            head,
            head_name,
            relation,
            tail,
            tail_name,
            json!(prediction.map(|own| score_to_json(own.score))),
            json!(prediction.and_then(|own| own.probability)),
            rank,
            head_rank,
            json!(prediction.and_then(|own| own.spread).map(score_to_json)),
            json!(prediction.is_some_and(|own| own.known.is_some())),
            json!(prediction.and_then(|own| own.known)),
            json!(prediction.is_some_and(|own| own.is_known_false)),
            json!(self.problem),
        ]
    }
}
