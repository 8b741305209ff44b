//! Benchmarks a GPU training step of the default size.

use std::time::{Duration, Instant};

use ps_core::{Result, seed};
use ps_gpu::Gpu;
use ps_worker::{Batch, Model};

use super::indices::Placement;
use super::resident::shapes;
use super::step::Step;
use crate::base::{ModelKind, TripleSample};
use crate::model::cpu::KgeModel;

const ENTITIES: usize = 15_000;
const RELATIONS: usize = 250;
const BATCH_SIZE: usize = 1000;
const MIN_TIME: Duration = Duration::from_millis(300);

/// The time of one ComplEx training step on GPU-resident tables, with 200 dimensions, 1,000 examples and 1,000 negative
/// samples.
pub fn step_time(gpu: &Gpu) -> Result<Duration> {
    let mut model = KgeModel::new(ModelKind::ComplEx, ENTITIES);
    model.relations = RELATIONS;
    let mut step = Step::new(gpu, &model, BATCH_SIZE, Placement::Resident)?;
    let draw = |stream, index: usize, bound: usize| {
        (seed::derive(stream, index as u64) % bound as u64) as u32
    };
    let records = shapes(&model).map(|[rows, len]| {
        (0..rows * len).map(|index| draw(0, index, 100) as f32 / 1000.0).collect::<Vec<_>>()
    });
    step.load([&records[0], &records[1]])?;
    let triple = |index| {
        TripleSample::new(
            draw(1, index, ENTITIES),
            draw(2, index, RELATIONS),
            draw(3, index, ENTITIES),
        )
    };
    let batch = Batch::new((0..BATCH_SIZE / 2).map(triple).collect::<Vec<_>>(), KgeModel::VIEWS, 0);
    let words = step.layout.words(&model, &batch).repeat(step.submission_len);

    let mut time = |steps: usize| {
        let start = Instant::now();
        for done in (0..steps).step_by(step.submission_len) {
            step.run(&words[..step.submission_len.min(steps - done) * step.layout.len])?;
        }
        step.finish([&mut [], &mut []]).map(|_| start.elapsed())
    };
    time(1)?;
    let mut steps = 1;
    loop {
        let elapsed = time(steps)?;
        if elapsed >= MIN_TIME {
            return Ok(elapsed / steps as u32);
        }
        steps *= 2;
    }
}
