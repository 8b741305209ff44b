//! Builds the workers of one process, for the CPU or a GPU.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ps_worker::{Client, Connection, Consistency, Model, Worker, WorkerConfig, WorkerHandle};

use super::review::{Reviewer, Reviews};
use super::search::{MAX_TRIAL_EPOCHS, MAX_TRIALS};
use super::{Event, Settings, TIMEOUT};
use crate::base::{Result, TripleSample};
use crate::graph::Graph;
use crate::model::KgeModel;

/// A gradient's staleness is about twice the number of batches in progress. Staleness beyond a small fraction of an
/// epoch costs quality, so one batch is in progress for every this many steps of an epoch.
const STEPS_PER_BATCH: usize = 64;
const BATCHES_IN_PROGRESS: RangeInclusive<usize> = 2..=16;

/// A prepared worker, which starts when called. Its kernels are already built, so that is not timed as training.
pub(super) type Start = Box<dyn FnOnce() -> WorkerHandle>;

/// The inputs that all workers of a process share.
pub(super) struct Workers<'a> {
    /// This process's name, if it shares the job with other processes.
    pub(super) process: Option<&'a str>,
    pub(super) server: &'a Arc<dyn Connection>,
    pub(super) graph: &'a Graph,
    pub(super) settings: &'a Settings,
    pub(super) reviews: &'a Arc<Reviews>,
}

impl Workers<'_> {
    pub(super) fn prepare(&self) -> Result<Vec<Start>> {
        let mut model = self.settings.model.clone();
        model.relations = self.graph.labels().relations.len();
        let consistency = Client::reader(self.server.clone())?.consistency();
        let steps = (KgeModel::VIEWS * self.graph.train().len()).div_ceil(self.settings.batch_size);
        let threads_per_worker = threads_per_worker(self.settings.workers, steps, consistency);
        #[cfg(feature = "gpu")]
        if let Some(gpu) = &self.settings.device.gpu {
            return self.on_gpu(gpu, &model, consistency, threads_per_worker.len());
        }
        let worker = |(number, threads)| {
            model.threads = threads;
            start(self.worker(number, model.clone(), |model| model))
        };
        Ok(threads_per_worker.enumerate().map(worker).collect())
    }

    /// One worker that keeps the tables on the GPU, if it may borrow them and they fit. Otherwise `count` workers that
    /// pull rows and push gradients.
    #[cfg(feature = "gpu")]
    fn on_gpu(
        &self,
        gpu: &ps_gpu::Gpu,
        model: &KgeModel,
        consistency: Consistency,
        count: usize,
    ) -> Result<Vec<Start>> {
        use crate::model::{GpuModel, Resident};

        let Settings { device, workers, .. } = self.settings;
        let batch_size = self.settings.batch_size.min(KgeModel::VIEWS * self.graph.train().len());
        let averages_batches = matches!(consistency, Consistency::Sync { workers: 2.., .. });
        let may_borrow = self.process.is_none() && self.server.lends_tables() && !averages_batches;
        if may_borrow
            && let Some(resident) =
                Resident::new(gpu, model, batch_size, *workers, device.max_table_bytes())?
        {
            let worker = self.worker(0, model.clone(), |model| model);
            return Ok(vec![start(worker.borrowing(resident, device.recall.clone()))]);
        }
        let worker = |number| {
            let streamed = GpuModel::new(gpu, model.clone(), batch_size)?;
            Ok(start(self.worker(number, streamed, |streamed| &mut streamed.model)))
        };
        let starts = (0..count).map(worker).collect::<Result<_>>()?;
        (self.reviews.observer)(Event::Streaming { for_lack_of_room: may_borrow });
        Ok(starts)
    }

    fn worker<M: Model<Sample = TripleSample>>(
        &self,
        number: usize,
        model: M,
        settings_of: fn(&mut M) -> &mut KgeModel,
    ) -> Worker<M> {
        let name = self
            .process
            .map_or_else(|| number.to_string(), |process| format!("{process}/{number}"));
        let config = WorkerConfig::new(name)
            .job("knowledge-graph embeddings")
            .batch_size(self.settings.batch_size)
            .epochs(self.settings.epochs.unwrap_or((MAX_TRIALS * MAX_TRIAL_EPOCHS) as u64))
            .seed(self.settings.model.seed)
            .timeout(TIMEOUT);
        let reviews = self.reviews.clone();
        Worker::with_model(config, self.server.clone(), self.graph.train.clone(), model)
            .supervised_by(Reviewer(reviews.clone(), settings_of))
            .on_step(move |step| {
                (reviews.observer)(Event::Step {
                    epochs_before: step.epoch,
                    examples: step.examples,
                    loss: step.loss,
                })
            })
    }
}

fn start<M: Model>(worker: Worker<M>) -> Start {
    Box::new(|| worker.spawn())
}

/// Divides `threads` among workers, each of which has one batch in progress, for an epoch of `steps` training steps.
/// Sync steps are never stale, so in sync mode each thread is a worker.
fn threads_per_worker(
    threads: usize,
    steps: usize,
    consistency: Consistency,
) -> impl ExactSizeIterator<Item = usize> {
    let most =
        (steps / STEPS_PER_BATCH).clamp(*BATCHES_IN_PROGRESS.start(), *BATCHES_IN_PROGRESS.end());
    let count =
        if matches!(consistency, Consistency::Sync { .. }) { threads } else { threads.min(most) };
    (0..count).map(move |worker| (threads + worker) / count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_thread_works_and_short_epochs_have_few_batches_in_progress() {
        let sizes = |threads, steps| {
            threads_per_worker(threads, steps, Consistency::Async).collect::<Vec<_>>()
        };
        assert_eq!(
            [sizes(1, 110), sizes(2, 110), sizes(15, 110)],
            [vec![1], vec![1, 1], vec![7, 8]]
        );
        assert_eq!([sizes(16, 545), sizes(64, 100_000)], [vec![2; 8], vec![4; 16]]);
        assert!(threads_per_worker(3, 110, Consistency::sync(3)).eq([1; 3]));
    }
}
