//! `paramserve predict`: ranks a saved model's link predictions.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use ps_kge::{Device, InputRow, Lookup, Prediction, Predictor, Question, ReadOptions, SavedModel};
use serde_json::json;

use crate::flags::{DeviceChoice, FileLayout, Listing, WrongUsage};
use crate::output::predictions::{self, row_warnings, score_to_json};
use crate::output::{Answer, Format, Output, aligned};

#[derive(Debug, Args)]
pub(crate) struct Predict {
    /// The model folder that `train` wrote
    dir: PathBuf,
    /// The relation to predict. Without --head or --tail, list its best new (head, tail) pairs
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    relation: Option<String>,
    /// Predict tails for this head entity, given by id or name. With --tail instead of --relation, rank the relations
    /// between the two
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    head: Option<String>,
    /// Predict heads for this tail entity, given by id or name
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    tail: Option<String>,
    /// A file of queries: triples with ? in place of the head or the tail to predict
    #[arg(long, value_name = "FILE", conflicts_with_all = ["relation", "head", "tail"])]
    queries: Option<PathBuf>,
    /// Omit triples that the graph already has, as true or as false
    #[arg(long)]
    novel: bool,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    layout: FileLayout,
    #[command(flatten)]
    device: DeviceChoice,
}

/// What the flags ask for.
enum Asked<'a> {
    Queries(&'a Path),
    Tails { head: &'a str, relation: &'a str },
    Heads { relation: &'a str, tail: &'a str },
    Pairs { relation: &'a str },
    Relations { head: &'a str, tail: &'a str },
}

impl Predict {
    fn asked(&self) -> Result<Asked<'_>> {
        let mut of_queries = self.layout.apply_to(ReadOptions::default());
        of_queries.encoding.take_if(|_| self.listing.candidates.is_some());
        let problem = match (&self.queries, &self.head, &self.relation, &self.tail) {
            (Some(path), ..) => return Ok(Asked::Queries(path)),
            _ if of_queries != ReadOptions::default() => "the flags for reading need --queries",
            (_, Some(head), Some(relation), None) => return Ok(Asked::Tails { head, relation }),
            (_, None, Some(relation), Some(tail)) => return Ok(Asked::Heads { relation, tail }),
            (_, None, Some(relation), None) => return Ok(Asked::Pairs { relation }),
            (_, Some(_), None, Some(_))
                if self.listing.candidates.is_some() || self.device.device.is_some() =>
            {
                "ranking the relations between --head and --tail takes no --candidates and no --device"
            }
            (_, Some(head), None, Some(tail)) => return Ok(Asked::Relations { head, tail }),
            (_, Some(_), Some(_), Some(_)) => {
                "--head, --relation and --tail leave nothing to predict; leave one out, or use `score` for whole triples"
            }
            (_, _, None, _) => "give --relation, or both --head and --tail, or --queries",
        };
        bail!(WrongUsage(problem.into()))
    }
}

pub(crate) fn run(arguments: &Predict) -> Result<()> {
    arguments.asked()?;
    answer(arguments, &SavedModel::load(&arguments.dir)?.calibrated())?.print()
}

pub(crate) fn answer(arguments: &Predict, model: &SavedModel) -> Result<Answer> {
    let (asked, device) = (arguments.asked()?, arguments.device.open::<Device>()?);
    let (lookup, options, mut notes) =
        (Lookup::of(&model.graph), arguments.layout.for_model(model), Vec::new());
    let predictor =
        arguments.listing.predictor(model, &lookup, &options, &mut notes)?.novel(arguments.novel);
    let (lists, hidden) = match asked {
        Asked::Queries(path) => {
            let rows = lookup.read_questions(path, &options)?;
            let problem = |InputRow { line, meaning, .. }: &InputRow<_>| {
                meaning
                    .as_ref()
                    .err()
                    .map(|problem| format!("{} line {line}: {problem}", path.display()))
            };
            ensure!(
                rows.iter().any(|row| row.meaning.is_ok()),
                problem(&rows[0]).unwrap_or_default()
            );
            notes.extend(row_warnings(rows.iter().filter_map(problem)));
            let questions: Vec<_> =
                rows.iter().map(|row| row.meaning.as_ref().ok().copied()).collect();
            ask(&predictor, &device, &questions, &mut notes)?
        }
        Asked::Tails { head, relation } => {
            let relation = lookup.relation(relation)?;
            ask(
                &predictor,
                &device,
                &[Some(Question::Tail { head: lookup.head(head, relation)?, relation })],
                &mut notes,
            )?
        }
        Asked::Heads { relation, tail } => {
            let relation = lookup.relation(relation)?;
            ask(
                &predictor,
                &device,
                &[Some(Question::Head { relation, tail: lookup.tail(tail, relation)? })],
                &mut notes,
            )?
        }
        Asked::Pairs { relation } => {
            let relation = lookup.relation(relation)?;
            (
                vec![predictor.new_pairs_with(&device, relation)?],
                predictor.hidden_pairs(relation).into_iter().collect(),
            )
        }
        Asked::Relations { head, tail } => {
            let (head, tail) = (lookup.entity(head)?, lookup.entity(tail)?);
            (
                vec![predictor.relations_between(head, tail)],
                predictor.hidden_relations(head, tail).into_iter().collect(),
            )
        }
    };
    notes.extend(hidden.iter().map(|note| format!("note: {note}")));
    let output = output(model, &lists, &arguments.listing.format)?;
    Ok(predictions::answer(model, lists.iter().flatten(), output, notes))
}

/// A list for each question, which is empty for one that could not be read, and what the lists leave out.
fn ask(
    predictor: &Predictor<'_>,
    device: &Device,
    questions: &[Option<Question>],
    notes: &mut Vec<String>,
) -> Result<(Vec<Vec<Prediction>>, Vec<String>)> {
    let clear: Vec<_> = questions.iter().flatten().copied().collect();
    notes.extend(row_warnings(clear.iter().filter_map(|&question| predictor.misfit(question))));
    let mut answers = predictor.answer_with(device, &clear)?.into_iter();
    let lists =
        questions.iter().map(|question| question.and_then(|_| answers.next()).unwrap_or_default());
    Ok((lists.collect(), predictor.hidden_answers(&clear)))
}

fn output(model: &SavedModel, lists: &[Vec<Prediction>], format: &Format) -> Result<Output> {
    if format.is_text() {
        let shown = lists.iter().filter(|list| !list.is_empty() || lists.len() == 1);
        return Ok(Output::Text(
            shown.map(|list| text(model, list)).collect::<Vec<_>>().join("\n\n"),
        ));
    }
    let row = |query: usize, rank: usize, prediction: &Prediction| {
        let [head, head_name, relation, tail, tail_name] = predictions::names(model, prediction);
        let Prediction { score, probability, agreement, spread, known, is_known_false, .. } =
            *prediction;
        [
            json!(query),
            json!(rank),
            head,
            head_name,
            relation,
            tail,
            tail_name,
            score_to_json(score),
            json!(known.is_some()),
            json!(known),
            json!(probability),
            json!(agreement),
            json!(spread.map(score_to_json)),
            json!(is_known_false),
        ]
    };
    let rows = (1..).zip(lists).flat_map(|(query, list)| {
        (1..).zip(list).map(move |(rank, prediction)| row(query, rank, prediction))
    });
    let titles = [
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
        "probability",
        "agreement",
        "spread",
        "known_false",
    ];
    format.rows("predictions", titles, rows)
}

fn text(model: &SavedModel, list: &[Prediction]) -> String {
    let members = model.embeddings.members();
    let row = |(rank, prediction): (usize, &Prediction)| {
        let [head, relation, tail] = predictions::described(model, prediction);
        let agreement =
            prediction.agreement.map(|share| format!("{:.0}/{members}", share * members as f64));
        [
            rank.to_string(),
            format!("{:.3}", prediction.score),
            predictions::probability(prediction),
            agreement.unwrap_or_default(),
            head,
            relation,
            tail,
            predictions::known(prediction),
        ]
    };
    aligned(
        [" rank", " score", " probability", " agree", "head", "relation", "tail", ""],
        (1..).zip(list).map(row),
    )
}
