//! The training job: workers that share the epochs of one graph, and the best model at the end.

mod plan;
mod review;
mod search;
mod settings;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ps_worker::{
    Client, Connection, Model, Worker, WorkerConfig, WorkerError, WorkerHandle, WorkerLoss,
};

pub use self::plan::Plan;
use self::review::{Reviewer, Reviews};
use self::search::{MAX_TRIAL_EPOCHS, MAX_TRIALS, Rules, Search};
pub use self::settings::{Options, Settings};
use crate::{ComplEx, Embeddings, Error, Graph, Metrics, Result};

/// Workers wait for each other's steps and reviews, which can be long on a large graph.
const TIMEOUT: Duration = Duration::from_mins(30);

/// Something that happened during training. Events come from the workers' threads.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The workers are about to start.
    Start,
    /// Training goes on from where an earlier run, or another process, has brought it.
    Resume {
        /// How many epochs, over all trials, are done.
        epochs_before: u64,
        /// The number of the current one in its trial, counted from 1.
        epoch: u64,
    },
    /// A push was applied. In sync mode, the last few of an epoch may be reported after its [`Event::Epoch`].
    Step {
        /// How many epochs, over all trials, came before its own.
        epochs_before: u64,
        /// Its directed examples: an epoch has two for each training fact.
        examples: usize,
        /// Their mean loss.
        loss: f64,
    },
    /// An epoch was finished and validated.
    Epoch {
        /// Its number in the current trial, counted from 1.
        epoch: u64,
        /// Its score, if the graph has validation facts.
        valid_mrr: Option<f64>,
        /// Whether its weights are now the ones kept.
        is_best: bool,
    },
    /// A new trial starts from the first weights.
    Restart {
        /// Its N3 weight.
        regularization: f64,
    },
}

/// What [`train`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// The weights with the best validation score.
    pub embeddings: Embeddings,
    /// The N3 weight that gave them.
    pub regularization: f64,
    /// The epoch of their trial that gave them, counted from 1.
    pub best_epoch: u64,
    /// Their validation MRR, on at most 5,000 facts.
    pub valid_mrr: Option<f64>,
    /// The test score of the weights before the first step.
    pub untrained: Option<Metrics>,
    /// The epochs of all trials.
    pub epochs: u64,
    /// The directed examples that this call trained on: two for each fact and epoch.
    pub examples: u64,
    /// The time that this call spent training, without any ranking.
    pub train_time: Duration,
}

/// Trains a model of `graph` with workers on threads of this process, and tells `observer` how it goes.
///
/// `server` must not have trained another model before. If it is sync, the result has the same bits
/// in every run with the same settings and width of a step, on one kind of CPU.
pub fn train(
    server: impl Connection + 'static,
    graph: &Graph,
    settings: &Settings,
    observer: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Trained> {
    settings.model.check()?;
    let server = Arc::new(server);
    let guest = Client::builder(server.clone()).timeout(TIMEOUT).guest("setup")?;
    for table in settings.model.tables() {
        if guest.create(table)?.count() > 0 {
            return Err(ps_core::Error::invalid(
                "the server already holds a trained model; start a fresh one",
            )
            .into());
        }
    }
    resume(server, graph, settings, observer)
}

/// Like [`train`], on a server that may have recovered part of this run. A [`Plan`] checks that it is
/// the same run. In sync mode, with the same width of a step, the result has the same bits.
pub fn resume(
    server: impl Connection + 'static,
    graph: &Graph,
    settings: &Settings,
    observer: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Trained> {
    run(&(Arc::new(server) as _), graph, settings, "", Box::new(observer))
}

/// Like [`train`], as one of any number of processes that share the server and the job. They may come
/// and go at any time, and each that sees the end gets the model.
///
/// No other may have the same `name`. One whose graph or settings differ, but for the workers, is refused.
pub fn join(
    server: impl Connection + 'static,
    name: &str,
    graph: &Graph,
    settings: &Settings,
    observer: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Trained> {
    let server = Arc::new(server);
    Plan::new(graph, settings, None, String::new())
        .agree(&Client::builder(server.clone()).timeout(TIMEOUT).guest(name)?)?;
    run(&(server as _), graph, settings, &format!("{name}/"), Box::new(observer))
}

fn run(
    server: &Arc<dyn Connection>,
    graph: &Graph,
    settings: &Settings,
    prefix: &str,
    observer: Box<dyn Fn(Event) + Send + Sync>,
) -> Result<Trained> {
    settings.model.check()?;
    let client = Client::builder(server.clone()).timeout(TIMEOUT).reader()?;
    let shape = graph.labels().into();
    let untrained = Embeddings::first(&settings.model, shape).evaluate(graph);

    let rules = Rules {
        first_regularization: settings.model.regularization,
        stops_early: settings.epochs.is_none(),
        tunes_regularization: settings.tunes_regularization,
        epoch_flops: settings.epoch_flops(graph.train().len()),
    };
    let reviews = Arc::new(Reviews::new(graph, rules, observer));
    (reviews.observer)(Event::Start);
    let start = Instant::now();
    let workers = (0..settings.workers).map(|number| {
        worker(format!("{prefix}{number}"), server, graph, settings, &reviews).spawn()
    });
    let (search, examples) = finish(workers.collect())?;
    let train_time = start.elapsed().saturating_sub(reviews.time());

    if let Some(epochs) = settings.epochs.filter(|&epochs| epochs < search.epochs()) {
        return Err(Error::Conflict {
            planned: format!("done {} epochs", search.epochs()),
            asked: epochs.to_string(),
        });
    }
    let best = search
        .best()
        .ok_or_else(|| ps_core::Error::unknown("the job ended before its first epoch"))?;
    Ok(Trained {
        embeddings: Embeddings::pull(&client, shape, true)?,
        regularization: rules.regularization(best.level),
        best_epoch: best.epoch,
        valid_mrr: (!graph.valid().is_empty()).then_some(best.score),
        untrained,
        epochs: search.epochs(),
        examples,
        train_time,
    })
}

fn worker(
    name: String,
    server: &Arc<dyn Connection>,
    graph: &Graph,
    settings: &Settings,
    reviews: &Arc<Reviews>,
) -> Worker<ComplEx> {
    let config = WorkerConfig::new(name)
        .job("knowledge-graph embeddings")
        .batch_size(settings.batch_size)
        .epochs(settings.epochs.unwrap_or((MAX_TRIALS * MAX_TRIAL_EPOCHS) as u64))
        .seed(settings.model.seed)
        .timeout(TIMEOUT);
    let shared = reviews.clone();
    Worker::with_model(config, server.clone(), graph.train.clone(), settings.model.clone())
        .supervised_by(Reviewer(reviews.clone()))
        .on_step(move |step| {
            (shared.observer)(Event::Step {
                epochs_before: step.epoch,
                examples: step.examples,
                loss: step.loss,
            })
        })
}

/// Waits for every worker, and returns the job's final state and their examples, or the error that ended it.
fn finish(workers: Vec<WorkerHandle>) -> Result<(Search, u64), WorkerError> {
    let mut outcomes: Vec<_> = workers.into_iter().map(WorkerHandle::join).collect();
    // The worker that failed has the cause, and the others only its echo.
    outcomes.sort_by_key(|outcome| {
        matches!(outcome, Err(WorkerError::Server(ps_core::Error::JobStopped { .. })))
    });
    let losses = outcomes.into_iter().collect::<Result<Vec<WorkerLoss>, _>>()?;
    let examples =
        losses.iter().flat_map(|loss| &loss.steps).map(|step| step.examples as u64).sum();
    let state = losses.into_iter().find_map(|loss| loss.job_state);
    let state =
        state.ok_or_else(|| ps_core::Error::invalid("training needs at least one worker"))?;
    Ok((
        serde_json::from_slice(&state).map_err(|error| WorkerError::Model(error.into()))?,
        examples,
    ))
}
