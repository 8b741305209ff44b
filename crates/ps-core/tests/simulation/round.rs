//! The oracle's model of the open round.

use std::collections::BTreeSet;
use std::time::Duration;

use ps_core::{Rounds, WorkerId, seed};

#[derive(Default)]
pub(crate) struct Round {
    /// When the expected nodes had joined, or the previous round closed.
    pub(crate) opened: Option<Duration>,
    pub(crate) drawn: BTreeSet<WorkerId>,
    /// The nodes that are not waited for, since their updates were refused.
    pub(crate) excused: BTreeSet<WorkerId>,
}

impl Round {
    /// Brings round `number` up to date with the members, once enough nodes have joined.
    pub(crate) fn draw(
        &mut self,
        rounds: &Rounds,
        number: u64,
        members: &[WorkerId],
        pushed: &BTreeSet<WorkerId>,
        now: Option<Duration>,
    ) {
        self.opened = self.opened.or(now);
        let mut by_lot = members.to_vec();
        by_lot.sort_by_key(|member| {
            seed::derive_named(seed::derive(rounds.seed, number), member.as_str())
        });
        let size = match rounds.sample {
            _ if Some(number) == rounds.max_rounds => 0,
            Some(size) => self.opened.map_or(0, |_| size),
            None => members.len(),
        };
        for member in by_lot {
            if (&self.drawn - &(&self.excused - pushed)).len() < size {
                self.drawn.insert(member);
            }
        }
    }
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}
