//! Runs training steps on the GPU: uploads tables and row indices, and downloads tables and the loss.

use ps_core::{Error, Result};
use ps_gpu::Gpu;
use ps_gpu::advanced::{Array, Kernel, Queue};

use super::indices::{Layout, Placement};
use super::kernels::StepKernels;
use super::padded;
use super::table::{Table, WordArray};
use crate::model::cpu::{KgeModel, Negatives};

const MAX_STEPS_PER_SUBMISSION: usize = 32;
/// Lavapipe silently ends a shader's loops after 65,535 iterations, and the update loops over all slots that hold one
/// row.
const MAX_SOFTWARE_SLOTS: usize = 20_000;

/// The compiled kernels of a training step, with the tables that they work on.
#[derive(Debug)]
pub(super) struct Step {
    queue: Queue,
    pub(super) layout: Layout,
    /// The most steps that one call of [`run`](Self::run) takes.
    pub(super) submission_len: usize,
    words: Array,
    tables: [Table; 2],
    kernels: Vec<Kernel>,
    /// For each position in a batch, the sum of its examples' losses since the last [`finish`](Self::finish).
    losses: Array,
    diverged: Array,
}

/// The results of a sequence of training steps.
#[derive(Clone, Copy, Debug)]
pub(super) struct Totals {
    /// The loss, summed over all examples.
    pub(super) loss: f64,
    /// Whether an update was skipped because it would have made a weight infinite or NaN.
    pub(super) has_diverged: bool,
}

impl Step {
    pub(super) fn new(
        gpu: &Gpu,
        model: &KgeModel,
        batch_size: usize,
        placement: Placement,
    ) -> Result<Self> {
        let (queue, layout) = (Queue::new(gpu)?, Layout::new(model, batch_size, placement));
        check_size(gpu, model, &layout)?;
        let submission_len = match placement {
            Placement::Resident => submission_len(gpu, model, &layout),
            Placement::Streamed => 1,
        };
        let table = |number: usize, keys: usize, has_phases| {
            let rows =
                if placement == Placement::Resident { keys } else { layout.slots[number].len };
            Table::new(&queue, rows, model.widths()[number], has_phases, placement)
        };
        let tables = [
            table(0, model.entities, false)?,
            table(1, 2 * model.relations, model.kind.scoring().has_phases())?,
        ];
        let words = queue.array(submission_len * layout.len)?;
        let (losses, diverged) = (queue.array(layout.examples)?, queue.array(1)?);
        let word_array = WordArray { queue: &queue, array: &words, layout: &layout };
        let kernels = StepKernels::new(model, word_array, &losses)?.kernels(&tables, &diverged)?;
        Ok(Self { queue, layout, submission_len, words, tables, kernels, losses, diverged })
    }

    /// Uploads the leading records of the entity table and of the relation table.
    pub(super) fn load(&mut self, records: [&[f32]; 2]) -> Result<()> {
        self.tables
            .iter()
            .zip(records)
            .try_for_each(|(table, records)| table.write(&mut self.queue, records))
    }

    /// Submits consecutive steps as one pass. `words` holds the words of each step in turn.
    pub(super) fn run(&mut self, words: &[u32]) -> Result<()> {
        self.queue.write(&self.words, 0, words)?;
        for start in (0..words.len()).step_by(self.layout.len) {
            self.kernels.iter().for_each(|kernel| self.queue.run(kernel, start));
        }
        self.queue.submit()
    }

    /// Waits for the steps since the last call, and downloads the leading records of both tables into `records`.
    pub(super) fn finish(&mut self, records: [&mut [f32]; 2]) -> Result<Totals> {
        let (mut losses, mut diverged) = (vec![0.0; self.layout.examples], [0.0]);
        let tables =
            self.tables.iter().zip(records).flat_map(|(table, records)| table.reads(records));
        self.queue.read(
            tables.chain([(&self.losses, &mut losses[..]), (&self.diverged, &mut diverged)]),
        )?;
        self.queue.clear(&self.losses);
        self.queue.clear(&self.diverged);
        Ok(Totals {
            loss: losses.into_iter().map(f64::from).sum(),
            has_diverged: diverged[0].to_bits() > 0,
        })
    }
}

fn submission_len(gpu: &Gpu, model: &KgeModel, layout: &Layout) -> usize {
    let most = MAX_STEPS_PER_SUBMISSION.min(Queue::largest_array(gpu) / layout.len);
    ((Queue::submission_flops(gpu) / model.flops(layout.examples)) as usize).min(most).max(1)
}

fn check_size(gpu: &Gpu, model: &KgeModel, Layout { examples, slots, .. }: &Layout) -> Result<()> {
    let draws = if let Negatives::Sampled(draws) = model.negatives { draws } else { 1 };
    let largest = slots.map(|slots| {
        (slots.len * padded(model.dim)).max(examples * (slots.len - slots.first_candidate))
    });
    let (words, most) = (largest[0].max(largest[1]), Queue::largest_array(gpu));
    let problem = if words > most {
        format!(
            "one step needs an array of {} MiB, and the GPU allows {} MiB",
            words >> 18,
            most >> 18
        )
    } else if gpu.is_software() && 2 * examples + draws > MAX_SOFTWARE_SLOTS {
        format!("a software adapter takes at most {MAX_SOFTWARE_SLOTS} sampled rows in a step")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "{problem}; lower the negatives, the batch size or dim, or use the CPU"
    )))
}
