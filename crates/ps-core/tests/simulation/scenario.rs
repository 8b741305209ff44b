//! What one seed simulates.

use std::time::Duration;

use ps_core::{AveragingStrategy, Consistency, Rounds};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub(crate) const SHARDS: usize = 3;
pub(crate) const LEASE: Duration = Duration::from_secs(1);
pub(crate) const TIMEOUT: Duration = Duration::from_millis(1500);
/// Nothing goes wrong after this.
pub(crate) const HEALING: Duration = Duration::from_secs(8);
/// All work must be done by this.
pub(crate) const END: Duration = Duration::from_mins(2);
pub(crate) const STAGES: u64 = 2;

/// Each push raises one value of a dense table, and the row under its own number. Both have a rate
/// of 1, so the weights show exactly which pushes were applied, how often and with what share.
pub(crate) const DENSE: &str = "dense";
pub(crate) const ROWS: &str = "rows";
pub(crate) const DENSE_LEN: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scenario {
    pub(crate) workers: usize,
    pub(crate) consistency: Consistency,
    pub(crate) max_staleness: Option<u64>,
    /// Whether workers share a job, or each makes its own pushes.
    pub(crate) has_job: bool,
    /// The tasks of a stage, the pushes of each worker, or the rounds.
    pub(crate) work: u64,
    /// The chance that a message is dropped, and likewise duplicated or held up for long.
    pub(crate) fault_rate: f64,
    /// How many times a worker stalls or dies.
    pub(crate) mishaps: usize,
    /// How many times the server crashes. If it does, it has a journal.
    pub(crate) crashes: usize,
}

fn rounds(nodes: usize, random: &mut Xoshiro256PlusPlus) -> Rounds {
    let strategy =
        if random.random() { AveragingStrategy::Federated } else { AveragingStrategy::Median };
    let (mut rounds, drawn) = (Rounds::new(nodes, strategy), random.random_range(1..=nodes));
    if random.random() {
        rounds = rounds.sample(drawn, random.random());
    }
    if random.random() {
        rounds = rounds.deadline(Duration::from_millis(random.random_range(0..4) * 150));
    }
    rounds.quorum(random.random_range(1..=drawn))
}

impl Scenario {
    pub(crate) fn rounds(&self) -> Option<Rounds> {
        if let Consistency::Rounds(rounds) = self.consistency { Some(rounds) } else { None }
    }

    pub(crate) fn new(seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let workers = random.random_range(1..=4);
        let grace = Duration::from_millis(random.random_range(0..3) * 100);
        let work = random.random_range(1..=10);
        let consistency = match random.random_range(0..5) {
            0 => Consistency::Async,
            1 => Consistency::Bounded(random.random_range(0..3)),
            2 => Consistency::sync(workers),
            3 => Consistency::quorum(workers, random.random_range(1..=workers), grace),
            _ => rounds(workers, &mut random).max_rounds(work).into(),
        };
        Self {
            workers,
            consistency,
            max_staleness: Some(random.random_range(0..6))
                .filter(|&limit| limit < 3 && !consistency.is_sync()),
            has_job: random.random() && !matches!(consistency, Consistency::Rounds(_)),
            work,
            fault_rate: [0.0, 0.03, 0.1, 0.25][random.random_range(0..4)],
            mishaps: random.random_range(0..6),
            crashes: random.random_range(0..8_usize).saturating_sub(3),
        }
    }
}
