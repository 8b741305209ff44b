//! Reviews each epoch: validates the model, keeps the best weights, and decides whether to continue, restart or stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ps_worker::{BoxError, Client, Decision, EpochEnd, Supervisor, WorkerError};

use super::search::{Next, Rules};
use super::{Event, Search, Settings};
use crate::base::Embeddings;
use crate::eval::{Device, Ranking};
use crate::graph::Graph;
use crate::model::{ENTITIES, KgeModel, RELATIONS, Shape};

/// The review state that the workers of one process share.
pub(super) struct Reviews {
    pub(super) rules: Rules,
    pub(super) observer: Box<dyn Fn(Event) + Send + Sync>,
    shape: Shape,
    device: Device,
    validation: Option<Ranking>,
    nanoseconds: AtomicU64,
    /// The number of finished epochs, over all trials, that the observer has been told of.
    known_epochs: AtomicU64,
}

impl Reviews {
    pub(super) fn new(
        graph: &Graph,
        settings: &Settings,
        rules: Rules,
        observer: Box<dyn Fn(Event) + Send + Sync>,
    ) -> Self {
        Self {
            rules,
            observer,
            shape: Shape::new(settings.model.kind, graph.labels()),
            device: settings.device.clone(),
            validation: Ranking::sample(
                &graph.targeted(graph.valid()),
                settings.validation_triples(graph),
                graph.triples(),
            ),
            nanoseconds: AtomicU64::new(0),
            known_epochs: AtomicU64::new(0),
        }
    }

    /// How long validation has taken so far.
    pub(super) fn time(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Relaxed))
    }

    /// Tells the observer of any epochs that an earlier run or another process has finished.
    fn catch_up(&self, search: &Search) {
        let ((_, finished), epochs_before) = (search.current(), search.epochs());
        if self.known_epochs.fetch_max(epochs_before, Relaxed) < epochs_before {
            (self.observer)(Event::Resume { epochs_before, epoch: finished + 1 });
        }
    }

    fn validate(&self, client: &Client) -> Result<Option<f64>, BoxError> {
        let start = Instant::now();
        let model = Embeddings::pull(client, self.shape, false)?;
        if !model.is_bounded() {
            return Err(WorkerError::Diverged(ENTITIES.into()).into());
        }
        let measure = |validation: &Ranking| validation.measure(&self.device, &model);
        let mrr = self.validation.as_ref().map(measure).transpose()?.map(|metrics| metrics.mrr);
        self.nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        Ok(mrr)
    }
}

/// The supervisor of a model `M`. The function returns the [`KgeModel`] in `M`, whose regularization each trial sets.
pub(super) struct Reviewer<M>(pub(super) Arc<Reviews>, pub(super) fn(&mut M) -> &mut KgeModel);

impl<M: 'static> Supervisor<M> for Reviewer<M> {
    fn first_state(&self) -> Vec<u8> {
        serde_json::to_vec(&Search::new()).expect("plain data")
    }

    fn begin_epoch(&mut self, model: &mut M, state: &[u8]) -> Result<(), BoxError> {
        let search: Search = serde_json::from_slice(state)?;
        self.0.catch_up(&search);
        self.1(model).regularization = self.0.rules.regularization(search.current().0);
        Ok(())
    }

    fn review(&mut self, client: &Client, end: EpochEnd<'_>) -> Result<Decision, BoxError> {
        let Reviews { rules, observer, .. } = &*self.0;
        let mut search: Search = serde_json::from_slice(end.state)?;
        self.0.catch_up(&search);
        let (_, finished) = search.current();
        let valid_mrr = self.0.validate(client)?;
        let (is_best, next) = search.record(valid_mrr.unwrap_or_default(), rules);
        self.0.known_epochs.fetch_max(search.epochs(), Relaxed);
        observer(Event::Epoch { epoch: finished + 1, valid_mrr, is_best });

        let tables = || vec![ENTITIES.into(), RELATIONS.into()];
        let mut decision = Decision::new(serde_json::to_vec(&search)?);
        if is_best {
            decision.keep = tables();
        }
        match next {
            Next::Continue => {}
            Next::Stop => decision.stop = true,
            Next::Restart => {
                decision.clear = tables();
                observer(Event::Restart {
                    regularization: rules.regularization(search.current().0),
                });
            }
        }
        Ok(decision)
    }
}
