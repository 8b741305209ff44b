//! Sparse logistic regression with FTRL-Proximal, on LIBSVM files.
//!
//! ```text
//! cargo run --release --example ftrl -- [TRAIN TEST]
//! ```
//!
//! A feature's key is the hash of its name, so there is no vocabulary, and the server stores a row
//! only for the features that occur. Without files it trains on generated data.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use ps_coordinator::ParameterServer;
use ps_worker::{
    Batch, Client, Error, Ftrl, Model, RowInit, TableName, TableSpec, TableView, Worker,
    WorkerConfig, seed,
};

const TABLE: &str = "weights";
const MAX_LINE_BYTES: u64 = 16 << 20;

/// Sparse logistic regression with FTRL-Proximal.
#[derive(Parser)]
#[command(allow_negative_numbers = true)]
struct Options {
    /// Lines of `LABEL NAME:VALUE NAME:VALUE ...`, where the label is 1, or else 0 or -1
    #[arg(requires = "test")]
    train: Option<PathBuf>,
    /// The same, for the score
    test: Option<PathBuf>,
    /// The worker threads
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    workers: u8,
    /// The passes over the training file
    #[arg(long, default_value_t = 3)]
    epochs: u64,
    /// The L1 penalty: the larger, the more weights are exactly 0
    #[arg(long, default_value_t = 1.0)]
    l1: f64,
}

struct Example {
    is_positive: bool,
    /// Keys and values, the bias among them.
    features: Vec<(u64, f32)>,
}

impl Example {
    fn new<'a>(is_positive: bool, features: impl IntoIterator<Item = (&'a str, f32)>) -> Self {
        let with_bias = features.into_iter().chain([("", 1.0)]);
        Self {
            is_positive,
            features: with_bias.map(|(name, value)| (seed::derive_named(0, name), value)).collect(),
        }
    }

    fn keys(&self) -> impl Iterator<Item = u64> {
        self.features.iter().map(|(key, _)| *key)
    }

    /// The log-odds. It takes one weight for each feature from `weights`.
    fn score<'a>(&self, weights: &mut impl Iterator<Item = &'a f32>) -> f32 {
        self.features.iter().zip(weights).map(|((_, value), weight)| value * weight).sum()
    }
}

struct LogisticRegression(Ftrl);

impl Model for LogisticRegression {
    type Sample = Example;
    type Error = Error;

    fn tables(&self) -> Vec<TableSpec> {
        vec![TableSpec::rows(TABLE, 1, RowInit::Zeros, self.0)]
    }

    /// One key for each occurrence of a feature. The server sums the gradients of repeated keys.
    fn rows(&mut self, batch: &Batch<Example>, _: &TableName) -> Result<Vec<u64>, Error> {
        Ok(batch.samples().flat_map(Example::keys).collect())
    }

    /// FTRL's penalties are set against the sum of all losses, so the gradients are not averaged.
    fn gradients(
        &mut self,
        batch: &Batch<Example>,
        tables: &mut [TableView],
    ) -> Result<f64, Error> {
        let (weights, gradients) = tables[0].weights_and_gradient::<f32>()?;
        let (mut weights, mut gradients) = (weights.iter(), gradients.iter_mut());
        let mut loss = 0.0;
        for example in batch.samples() {
            let (score, label) = (example.score(&mut weights), f32::from(example.is_positive));
            let error = (1.0 + (-score).exp()).recip() - label;
            for ((_, value), gradient) in example.features.iter().zip(&mut gradients) {
                *gradient = error * value;
            }
            loss += f64::from(score.max(0.0) - label * score + (-score.abs()).exp().ln_1p());
        }
        Ok(loss / batch.len() as f64)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (train, test) = match (&options.train, &options.test) {
        (Some(train), Some(test)) => (read(train)?, read(test)?),
        _ => (generate(0..30_000), generate(30_000..40_000)),
    };
    let (auc, weights) = train_and_test(&options, train, &test)?;
    let nonzero = weights.iter().filter(|&&weight| weight != 0.0).count();
    println!("test AUC {auc:.4}, with {nonzero} of {} weights not 0", weights.len());
    Ok(())
}

/// Returns the test AUC, and every stored weight.
fn train_and_test(
    options: &Options,
    train: Vec<Example>,
    test: &[Example],
) -> Result<(f64, Vec<f32>)> {
    let server = Arc::new(ParameterServer::builder().start()?);
    let train: Arc<[Example]> = train.into();
    let spawn = |number: usize| {
        let config = WorkerConfig::new(number).job("ftrl").batch_size(64).epochs(options.epochs);
        let model = LogisticRegression(Ftrl::new(0.1).l1(options.l1).l2(1.0));
        Worker::with_model(config, server.clone(), train.clone(), model).spawn()
    };
    for worker in (0..options.workers.into()).map(spawn).collect::<Vec<_>>() {
        worker.join()?;
    }

    let reader = Client::reader(server)?;
    let mut scored = Vec::new();
    for examples in test.chunks(1024) {
        let rows =
            reader.pull_rows(TABLE, examples.iter().flat_map(Example::keys).collect::<Vec<_>>())?;
        let mut weights = rows.values.as_slice()?.iter();
        scored.extend(
            examples.iter().map(|example| (example.score(&mut weights), example.is_positive)),
        );
    }
    let mut weights = Vec::new();
    for page in reader.scan(TABLE, 10_000) {
        weights.extend(page?.values.into_vec::<f32>()?);
    }
    Ok((area_under_curve(scored)?, weights))
}

/// The chance that a positive example outscores a negative one, where a tie counts half.
fn area_under_curve(mut scored: Vec<(f32, bool)>) -> Result<f64> {
    scored.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut wins, mut positives, mut negatives) = (0.0, 0.0, 0.0);
    for tied in scored.chunk_by(|a, b| a.0 == b.0) {
        let tied_positives = tied.iter().filter(|(_, is_positive)| *is_positive).count() as f64;
        let tied_negatives = tied.len() as f64 - tied_positives;
        wins += tied_positives * (negatives + tied_negatives / 2.0);
        (positives, negatives) = (positives + tied_positives, negatives + tied_negatives);
    }
    ensure!(positives > 0.0 && negatives > 0.0, "the test file needs both labels for an AUC");
    Ok(wins / (positives * negatives))
}

fn read(path: &Path) -> Result<Vec<Example>> {
    let mut file = BufReader::new(
        File::open(path).with_context(|| format!("cannot open {}", path.display()))?,
    );
    let (mut examples, mut line) = (Vec::new(), String::new());
    for number in 1.. {
        let place = || format!("{} line {number}", path.display());
        line.clear();
        match file.by_ref().take(MAX_LINE_BYTES).read_line(&mut line).with_context(place)? as u64 {
            0 => break,
            MAX_LINE_BYTES => bail!("{}: a line must be shorter than 16 MiB", place()),
            _ => examples.extend(parse(&line).with_context(place)?),
        }
    }
    ensure!(!examples.is_empty(), "{} holds no examples", path.display());
    Ok(examples)
}

/// `None` for a line that is blank or only a comment.
fn parse(line: &str) -> Result<Option<Example>> {
    let line = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default();
    let mut fields = line.split_whitespace();
    let Some(label) = fields.next() else { return Ok(None) };
    let is_positive = match label.parse::<f32>() {
        Ok(1.0) => true,
        Ok(0.0 | -1.0) => false,
        _ => bail!("expected a label of 1, 0 or -1, found {label:?}"),
    };
    let features = fields.map(|field| {
        let feature = field
            .rsplit_once(':')
            .and_then(|(name, value)| Some((name, value.parse::<f32>().ok()?)));
        feature
            .filter(|(name, value)| !name.is_empty() && value.is_finite())
            .with_context(|| format!("expected NAME:VALUE, found {field:?}"))
    });
    Ok(Some(Example::new(is_positive, features.collect::<Result<Vec<_>>>()?)))
}

/// Each example has 20 of 1,000 features, of which one in five sways the label.
fn generate(numbers: std::ops::Range<u64>) -> Vec<Example> {
    let example = |number| {
        let features: Vec<u64> = (0..20).map(|draw| seed::derive(number, draw) % 1000).collect();
        let sway = |feature: &u64| [2.0, -2.0].get((feature % 10) as usize).copied().unwrap_or(0.0);
        let chance = (1.0 + (-features.iter().map(sway).sum::<f64>()).exp()).recip();
        let is_positive = (seed::derive(number, 20) as f64) < chance * u64::MAX as f64;
        let names: Vec<String> = features.iter().map(u64::to_string).collect();
        Example::new(is_positive, names.iter().map(|name| (name.as_str(), 1.0)))
    };
    numbers.map(example).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_features_that_matter_and_zeroes_most_others() {
        let options = Options::parse_from(["ftrl", "--epochs", "1", "--l1", "15"]);
        let (auc, weights) =
            train_and_test(&options, generate(0..30_000), &generate(30_000..33_000)).unwrap();
        assert!(auc > 0.9, "{auc}");
        assert!((200..500).contains(&weights.iter().filter(|&&weight| weight != 0.0).count()));
    }

    #[test]
    fn ties_count_half() {
        assert_eq!(
            area_under_curve(vec![(0.0, false), (1.0, false), (1.0, true), (2.0, true)]).unwrap(),
            3.5 / 4.0
        );
    }

    #[test]
    fn malformed_lines_are_errors() {
        assert_eq!(parse("+1 3:1 7:0.5 # a comment\r\n").unwrap().unwrap().features.len(), 3);
        assert!(
            ["2 3:1", "1 3", "1 3:x", "1 3:nan", "1 :1"].iter().all(|line| parse(line).is_err())
        );
    }
}
