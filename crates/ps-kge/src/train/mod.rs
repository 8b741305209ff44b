//! The training job: chooses the settings, runs workers over the epochs of one graph, validates after each epoch and
//! returns the best model.

mod members;
mod options;
mod plan;
mod reread;
mod review;
mod search;
mod settings;
mod sizing;
mod warm_start;
mod workers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ps_worker::{Client, Connection, Model, StepLoss, WorkerError, WorkerHandle, WorkerLoss};

pub use self::options::{LossKind, Options};
pub(crate) use self::plan::Fingerprint;
pub use self::plan::Plan;
use self::review::Reviews;
use self::search::{EpochScore, Rules};
pub(crate) use self::search::{Search, Trial};
pub use self::settings::Settings;
use self::workers::Workers;
use crate::base::{Embeddings, Error, Result};
use crate::eval::{Metrics, Ranking};
use crate::graph::Graph;
use crate::model::Shape;

/// Workers wait for each other's training steps and validation, which can take long on a large graph.
const TIMEOUT: Duration = Duration::from_mins(30);

/// The number of test triples that the untrained model is scored on. This is enough to show the chance level.
const UNTRAINED_TRIPLES: usize = 2000;

/// Something that happened during training. Events come from the workers' threads.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The tables will not stay on the GPU, so each batch's rows are uploaded and their gradients downloaded.
    #[non_exhaustive]
    Streaming {
        /// Whether the reason is that the tables are too large. Otherwise the job is shared, or each training step
        /// averages several batches.
        for_lack_of_room: bool,
    },
    /// The workers are about to start.
    Start,
    /// Training continues from the progress of an earlier run or another process.
    #[non_exhaustive]
    Resume {
        /// The number of finished epochs, over all trials.
        epochs_before: u64,
        /// The number of the current epoch in its trial, counted from 1.
        epoch: u64,
    },
    /// A push was applied, or a GPU has returned the tables after a run of training steps. The last few steps of an
    /// epoch may be reported after its [`Event::Epoch`].
    #[non_exhaustive]
    Step {
        /// The number of earlier epochs, over all trials.
        epochs_before: u64,
        /// The number of examples. An epoch has two for each training triple, one in each direction.
        examples: usize,
        /// The mean loss of the examples.
        loss: f64,
    },
    /// An epoch was finished and validated.
    #[non_exhaustive]
    Epoch {
        /// The epoch's number in the current trial, counted from 1.
        epoch: u64,
        /// The validation MRR, if the graph has validation triples.
        valid_mrr: Option<f64>,
        /// Whether the epoch's weights are the best so far, and have been kept.
        is_best: bool,
    },
    /// A new trial starts from the initial weights, with different regularization.
    #[non_exhaustive]
    Restart {
        /// The trial's N3 weight.
        regularization: f64,
    },
}

/// The result of [`train`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// The weights with the best validation score.
    pub embeddings: Embeddings,
    /// The N3 weight of the best trial.
    pub regularization: f64,
    /// The best epoch's number in its trial, counted from 1.
    pub best_epoch: u64,
    /// The best epoch's validation MRR, on [`Settings::validation_triples`] triples.
    pub valid_mrr: Option<f64>,
    /// The test score of the initial weights, on at most 2,000 triples.
    pub untrained: Option<Metrics>,
    /// A record of each epoch of all trials, in order.
    pub history: Vec<EpochRecord>,
    /// The number of epochs, over all trials.
    pub epochs: u64,
    /// The number of examples that this call trained on: two for each triple and epoch.
    pub examples: u64,
    /// The time that this call spent training, excluding evaluation.
    pub train_time: Duration,
}

impl Trained {
    /// The training throughput of this call. A triple and its reciprocal count as one.
    pub fn triples_per_second(&self) -> f64 {
        self.examples as f64 / 2.0 / self.train_time.as_secs_f64()
    }
}

/// The loss and validation score of one epoch.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct EpochRecord {
    /// The epoch's number in its trial, counted from 1.
    pub epoch: u64,
    /// The trial's N3 weight.
    pub regularization: f64,
    /// The validation MRR, if the graph has validation triples.
    pub valid_mrr: Option<f64>,
    /// The mean loss of the epoch's batches that this call trained on, if there were any.
    pub loss: Option<f64>,
}

/// Trains a model of `graph` with workers on threads of this process, and reports progress to `observer`.
///
/// `server` must not have trained another model before. In sync mode, runs with the same settings and the same number
/// of workers in a step give bit-identical results, on one kind of CPU or on one adapter. While the tables stay on a
/// GPU, that holds in every mode.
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

/// Like [`train`], on a server that may have recovered part of this run. Pass the same graph and settings as before. In
/// sync mode, with the same number of workers in a step, the result is bit-identical to an uninterrupted run's.
pub fn resume(
    server: impl Connection + 'static,
    graph: &Graph,
    settings: &Settings,
    observer: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Trained> {
    run(&(Arc::new(server) as _), graph, settings, None, Box::new(observer))
}

/// Like [`train`], as one of any number of processes that share the server and the job. Processes may join and leave at
/// any time, and each one that is present at the end gets the model.
///
/// `name` must be unique among the processes. A process is refused if its graph or its settings differ from the job's,
/// except in the number of workers.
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
    run(&(server as _), graph, settings, Some(name), Box::new(observer))
}

fn run(
    server: &Arc<dyn Connection>,
    graph: &Graph,
    settings: &Settings,
    process: Option<&str>,
    observer: Box<dyn Fn(Event) + Send + Sync>,
) -> Result<Trained> {
    settings.model.check()?;
    let client = Client::builder(server.clone()).timeout(TIMEOUT).reader()?;
    let shape = Shape::new(settings.model.kind, graph.labels());
    if let Some(start) = &settings.start {
        if process.is_some()
            || settings.tunes_regularization
            || (start.kind, start.dim, start.entity_count())
                != (settings.model.kind, settings.model.dim, shape.entities)
        {
            return Err(Error::setting(
                "the start must fit the model, and needs a job of one process with fixed regularization",
            ));
        }
        start.install(
            &Client::builder(server.clone()).timeout(TIMEOUT).guest("start")?,
            &settings.model,
            shape,
        )?;
    }
    let untrained =
        Ranking::sample(&graph.targeted(graph.test()), UNTRAINED_TRIPLES, graph.triples())
            .map(|ranking| {
                ranking.measure(&settings.device, &Embeddings::initial(&settings.model, shape))
            })
            .transpose()?;

    let rules = Rules {
        first_regularization: settings.model.regularization,
        stops_early: settings.epochs.is_none(),
        tunes_regularization: settings.tunes_regularization,
        epoch_flops: settings.epoch_flops(graph.train().len()),
        epoch_limit: settings.epoch_limit.filter(|_| settings.epochs.is_none()),
    };
    let reviews = Arc::new(Reviews::new(graph, settings, rules, observer));
    let workers = Workers { process, server, graph, settings, reviews: &reviews }.prepare()?;
    (reviews.observer)(Event::Start);
    let start = Instant::now();
    let workers = workers.into_iter().map(|start| start());
    let (search, steps) = finish(workers.collect()).map_err(|cause| match cause {
        cause if is_divergence(&cause) => Error::Diverged {
            cause,
            kept: Embeddings::pull(&client, shape, true).ok().map(Box::new),
        },
        other => other.into(),
    })?;
    let train_time = start.elapsed().saturating_sub(reviews.time());

    if let Some(epochs) = settings.epochs.filter(|&epochs| epochs < search.epochs()) {
        return Err(plan::conflict(format_args!("done {} epochs", search.epochs()), epochs));
    }
    let best = search
        .best()
        .ok_or_else(|| ps_core::Error::unknown("the job ended before its first epoch"))?;
    let validates = settings.validation_triples(graph) > 0;
    let mut sums = vec![(0, 0.0); search.epochs() as usize];
    for step in steps {
        if let Some((examples, loss)) = sums.get_mut(step.epoch as usize) {
            (*examples, *loss) =
                (*examples + step.examples, *loss + step.loss * step.examples as f64);
        }
    }
    let record = |(point, &(examples, loss)): (EpochScore, &(usize, f64))| EpochRecord {
        epoch: point.epoch,
        regularization: rules.regularization(point.level),
        valid_mrr: validates.then_some(point.score),
        loss: (examples > 0).then(|| loss / examples as f64),
    };
    Ok(Trained {
        history: search.epoch_scores().zip(&sums).map(record).collect(),
        embeddings: Embeddings::pull(&client, shape, true)?,
        regularization: rules.regularization(best.level),
        best_epoch: best.epoch,
        valid_mrr: validates.then_some(best.score),
        untrained,
        epochs: search.epochs(),
        examples: sums.iter().map(|(examples, _)| *examples as u64).sum(),
        train_time,
    })
}

/// Waits for every worker. Returns the job's final state and all training steps, or the error that ended the job.
fn finish(workers: Vec<WorkerHandle>) -> Result<(Search, Vec<StepLoss>), WorkerError> {
    let mut outcomes: Vec<_> = workers.into_iter().map(WorkerHandle::join).collect();
    // Report the error of the worker that failed first. The others only report that the job stopped.
    outcomes.sort_by_key(|outcome| {
        matches!(outcome, Err(WorkerError::Server(ps_core::Error::JobStopped { .. })))
    });
    let losses = outcomes.into_iter().collect::<Result<Vec<WorkerLoss>, _>>()?;
    let steps = losses.iter().flat_map(|loss| &loss.steps).copied().collect();
    let state = losses.into_iter().find_map(|loss| loss.job_state);
    let state =
        state.ok_or_else(|| ps_core::Error::invalid("training needs at least one worker"))?;
    Ok((serde_json::from_slice(&state).map_err(|error| WorkerError::Model(error.into()))?, steps))
}

fn is_divergence(error: &WorkerError) -> bool {
    use WorkerError::{BadGradient, Diverged, LossNotFinite};
    if let WorkerError::Model(inner) = error {
        return inner.downcast_ref().is_some_and(is_divergence);
    }
    matches!(error, Diverged(_) | LossNotFinite(_) | BadGradient(_))
}
