//! Runs a worker in federated rounds: waits to be selected, pulls the global model, trains locally, and pushes the
//! change.

use std::time::Instant;

use ps_core::{Assignment, AveragingStrategy, Error, Pull, Push, Rounds, Step, Task};

use super::joining::join_model;
use super::local_table::LocalTable;
use crate::client::Client;
use crate::model::{Batch, Batches, Keys, Model};
use crate::train::{StepLoss, StopSignal, Worker, WorkerConfig, WorkerError, WorkerLoss};

type Result<T> = std::result::Result<T, WorkerError>;

/// The state of one worker's loop over rounds.
pub(crate) struct Participant<'a, M: Model> {
    worker: Worker<M>,
    client: &'a Client,
    strategy: AveragingStrategy,
    batches: Batches<M::Sample>,
    /// The number of batches in this worker's applied pushes. After a refused round, the same batches are trained
    /// again.
    applied: u64,
    local_tables: Vec<LocalTable>,
    loss: WorkerLoss,
}

/// A batch of the current round.
struct PlannedBatch<S> {
    epoch: u64,
    batch: Batch<S>,
    keys: Keys,
}

impl<'a, M: Model> Participant<'a, M> {
    pub(crate) fn new(worker: Worker<M>, client: &'a Client, rounds: &Rounds) -> Self {
        Self {
            batches: worker.batches(),
            worker,
            client,
            strategy: rounds.merge.strategy,
            applied: 0,
            local_tables: Vec::new(),
            loss: WorkerLoss::default(),
        }
    }

    pub(crate) fn run(mut self, stop: &StopSignal) -> Result<WorkerLoss> {
        let specs = self.worker.model.tables();
        for spec in &specs {
            self.local_tables.push(LocalTable::new(spec, self.client)?);
        }
        join_model(self.client, specs)?;
        while self.batches.examples() > 0 && !stop.is_requested() {
            let outcome = match self.client.lease() {
                Ok(Assignment::Round(round)) => self.run_round(round, stop),
                Ok(Assignment::Finished { .. }) => break,
                other => other.map(drop).map_err(Into::into),
            };
            match outcome {
                Err(WorkerError::Server(Error::LateUpdate { .. } | Error::NotInRound { .. })) => {
                    self.loss.refused += 1
                }
                Err(WorkerError::Server(Error::Evicted { .. })) => {
                    self.loss.rejoins += 1;
                    self.client.join_after_eviction()?;
                }
                Err(WorkerError::Server(error @ Error::BadValue { .. })) => {
                    return Err(WorkerError::BadGradient(error));
                }
                Err(error) if stop.explains(&error) => break,
                other => other?,
            }
        }
        Ok(self.loss)
    }

    fn run_round(&mut self, round: Step, stop: &StopSignal) -> Result<()> {
        let plan = self.plan()?;
        let reads = self.local_tables.iter_mut().enumerate().map(|(table, local)| {
            local.read(plan.iter().filter_map(|step| step.keys[table].as_deref()))
        });
        let pulled = self.client.start_pull(Pull::new(reads)).wait()?;
        // The round has closed since this worker was selected, so its push would be refused.
        if pulled.step != round {
            return Ok(());
        }
        for (local, weights) in self.local_tables.iter_mut().zip(pulled.weights) {
            local.load(weights)?;
        }

        let (start, mut losses) = (Instant::now(), Vec::new());
        for PlannedBatch { epoch, batch, keys } in plan {
            if stop.is_requested() {
                return Ok(());
            }
            let loss = self.step(round, &batch, keys)?;
            losses.push(StepLoss { step: round, epoch, examples: batch.len(), loss });
        }

        let mut push = Push::new(round, []);
        push.compute_time = Some(start.elapsed());
        let mean_loss = losses.iter().map(|step| step.loss / losses.len() as f64).sum::<f64>();
        push.metrics.insert("loss".into(), mean_loss.clamp(-1e100, 1e100));
        push.weight = match self.strategy {
            AveragingStrategy::WeightedBySpeed => losses.iter().map(|step| step.examples).sum(),
            _ => self.batches.examples(),
        } as f64;
        for local in &mut self.local_tables {
            let Some((change, version)) = local.take_delta() else { continue };
            let mut update = self.client.update(&local.table, change, version);
            update.step = round;
            push.updates.push(update);
        }
        self.client.start_push(push).wait()?;
        self.applied += losses.len() as u64;
        losses.iter().for_each(&mut self.worker.on_step);
        self.loss.steps.extend(losses);
        Ok(())
    }

    /// Plans the round's batches and their rows in advance, so that one pull fetches all the weights that they need.
    fn plan(&mut self) -> Result<Vec<PlannedBatch<M::Sample>>> {
        let per_epoch = self.batches.per_epoch();
        let WorkerConfig { local_steps, epochs, .. } = self.worker.config;
        let steps = local_steps.unwrap_or(per_epoch.saturating_mul(epochs));
        let plan = |number| {
            let epoch = number / per_epoch;
            let batch = self.batches.get(Task { stage: epoch, index: number % per_epoch });
            let keys = self.local_tables.iter().map(|local| {
                let keys = local.is_rows().then(|| self.worker.model.rows(&batch, &local.table));
                Ok(keys.transpose().map_err(WorkerError::model)?.map(Into::into))
            });
            Ok(PlannedBatch { epoch, keys: keys.collect::<Result<_>>()?, batch })
        };
        (self.applied..self.applied + steps).map(plan).collect()
    }

    /// Does one local training step, and returns its loss.
    fn step(&mut self, round: Step, batch: &Batch<M::Sample>, keys: Keys) -> Result<f64> {
        let Worker { model, config, .. } = &mut self.worker;
        let mut views: Vec<_> =
            self.local_tables.iter_mut().zip(keys).map(|(local, keys)| local.view(keys)).collect();
        let loss = model.gradients(batch, &mut views).map_err(WorkerError::model)?;
        if !loss.is_finite() {
            return Err(WorkerError::LossNotFinite(round));
        }
        self.local_tables.iter_mut().zip(views).for_each(|(local, view)| local.take_gradient(view));

        let scale = config.max_norm.map_or(1.0, |max_norm| {
            let norm = self.local_tables.iter().map(LocalTable::squared_norm).sum::<f64>().sqrt();
            ps_core::advanced::clipping_scale(norm, max_norm)
        });
        for local in &mut self.local_tables {
            let rates = model.rates(&local.table, batch.number);
            local.step(rates, scale, config.proximal.unwrap_or(0.0))?;
        }
        Ok(loss)
    }
}
