//! Trains runs of batches on tables that stay on the GPU. During a run only row indices are uploaded, and nothing is
//! downloaded.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ps_core::{DType, DeviceFault, Error, Limits, Result, Tensor};
use ps_gpu::Gpu;
use ps_gpu::advanced::Queue;
use ps_worker::advanced::{Borrower, Run, TrainedRun};
use ps_worker::{BoxError, WorkerError};

use super::indices::Placement;
use super::step::Step;
use crate::base::TripleSample;
use crate::model::cpu::{ENTITIES, KgeModel};

/// A run lasts at least this long, unless its epoch ends or the tables are recalled.
const RUN_TIME: Duration = Duration::from_secs(5);
/// A run of large tables lasts this many seconds per byte, so that returning them to the server takes about a tenth of
/// the time.
const RUN_TIME_PER_BYTE: f64 = 1e-8;
/// GPU memory that the tables must leave free for ranking and for staging buffers. A failed staging allocation loses
/// the device.
const HEADROOM_WORDS: [usize; 3] = [32 << 20; 3];

/// Both tables with their optimizer state, resident on the GPU.
#[derive(Debug)]
pub(crate) struct Resident {
    step: Step,
    /// For each table, the number of rows and the floats in a record: a row and its Adagrad state.
    shapes: [[usize; 2]; 2],
    /// How many threads prepare batches.
    threads: usize,
    /// The buffers in which the tables were last returned, kept for reuse.
    spares: [Option<Tensor>; 2],
}

impl Resident {
    /// Returns `None` if the tables do not fit the GPU, `max_bytes`, or one request to a server.
    pub(crate) fn new(
        gpu: &Gpu,
        model: &KgeModel,
        batch_size: usize,
        threads: usize,
        max_bytes: u64,
    ) -> Result<Option<Self>> {
        let shapes = shapes(model);
        let key_bytes = 8 * (shapes[0][0] + shapes[1][0]) as u64;
        if model.table_bytes()
            > max_bytes.min(Limits::default().request_bytes.saturating_sub(key_bytes))
        {
            return Ok(None);
        }
        let build = || {
            let queue = Queue::new(gpu)?;
            let headroom =
                HEADROOM_WORDS.map(|words| queue.array(words.min(Queue::largest_array(gpu))));
            let _headroom = headroom.into_iter().collect::<Result<Vec<_>>>()?;
            Step::new(gpu, model, batch_size, Placement::Resident)
        };
        let step = build();
        // Waiting for the GPU frees the dropped headroom.
        gpu.finish()?;
        match step {
            Err(Error::Device { fault: DeviceFault::OutOfMemory, .. }) => Ok(None),
            step => Ok(Some(Self { step: step?, shapes, threads, spares: [None, None] })),
        }
    }

    /// Submits batches of `run` until the tables are due back. Returns the numbers of batches and examples submitted.
    fn submit(&mut self, model: &KgeModel, run: &Run<'_, TripleSample>) -> Result<(usize, usize)> {
        let Self { step, threads, .. } = self;
        let (layout, threads) = (step.layout, (*threads).min(run.len));
        let end = Instant::now()
            + RUN_TIME.max(Duration::from_secs_f64(RUN_TIME_PER_BYTE * model.table_bytes() as f64));
        thread::scope(|scope| {
            // Thread `t` prepares batches `t`, `t + threads` and so on, about two submissions ahead.
            let spawn = |first: usize| {
                let (sender, prepared) =
                    mpsc::sync_channel((2 * step.submission_len).div_ceil(threads));
                let mut batches = (first..run.len).step_by(threads).map(|number| run.batch(number));
                let prepare = move || {
                    batches.try_for_each(|batch| {
                        sender.send((batch.len(), layout.words(model, &batch)))
                    })
                };
                ps_thread::spawn_scoped(scope, "batches", prepare)?;
                Ok(prepared)
            };
            let queues = (0..threads).map(spawn).collect::<Result<Vec<_>>>()?;
            let (mut batches, mut examples, mut words) = (0, 0, Vec::new());
            loop {
                // Divide the remaining batches evenly, so that the last submission is not much shorter than the others.
                let left = run.len - batches;
                words.clear();
                for _ in 0..left.div_ceil(left.div_ceil(step.submission_len)) {
                    let (len, own) =
                        queues[batches % threads].recv().expect("preparing does not panic");
                    words.extend(own);
                    (batches, examples) = (batches + 1, examples + len);
                }
                step.run(&words)?;
                if batches == run.len || run.is_recalled() || Instant::now() >= end {
                    return Ok((batches, examples));
                }
            }
        })
    }
}

pub(super) fn shapes(model: &KgeModel) -> [[usize; 2]; 2] {
    let [dim, relation_dim] = model.widths();
    [[model.entities, 2 * dim], [2 * model.relations, 2 * relation_dim]]
}

impl Borrower<KgeModel> for Resident {
    fn keys(&self) -> Vec<Arc<[u64]>> {
        self.shapes.iter().map(|&[rows, _]| (0..rows as u64).collect()).collect()
    }

    fn load(&mut self, records: Vec<Tensor>) -> Result<(), BoxError> {
        if !records.iter().map(Tensor::shape).eq(&self.shapes) {
            return Err(Error::invalid("the server's tables are not those of this model").into());
        }
        self.step.load([records[0].as_slice()?, records[1].as_slice()?])?;
        self.spares = [0, 1].map(|table| Some(records[table].clone()));
        Ok(())
    }

    fn train(
        &mut self,
        model: &KgeModel,
        run: &Run<'_, TripleSample>,
    ) -> Result<TrainedRun, BoxError> {
        let (batches, examples) = self.submit(model, run)?;
        let mut room = |table: usize| {
            Tensor::recycled(self.spares[table].take(), DType::F32, &self.shapes[table])
        };
        let mut records = [room(0)?, room(1)?];
        let [entities, relations] = &mut records;
        let totals = self.step.finish([entities.as_mut_slice()?, relations.as_mut_slice()?])?;
        if totals.has_diverged {
            return Err(WorkerError::Diverged(ENTITIES.into()).into());
        }
        self.spares = records.clone().map(Some);
        let loss = totals.loss / examples as f64;
        Ok(TrainedRun { batches, examples, loss, records: records.into() })
    }
}
