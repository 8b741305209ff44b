//! Describes which workers and tasks a server is waiting for, for timeout errors and statistics.

use std::fmt;
use std::time::Duration;

use super::{Step, WorkerId};

/// What a server is waiting for before it can finish its next step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitingFor {
    /// The step that cannot finish yet.
    pub step: Step,
    /// The members whose push or review is missing. If no such member is left, the workers that were evicted.
    pub workers: Vec<Absentee>,
    /// How many expected workers have not joined yet.
    pub unjoined: usize,
    /// How many tasks of the step no worker has leased.
    pub unleased: usize,
    /// The other workers, whose calls are held until the step finishes. Empty if no worker is blocked.
    pub held_up: Vec<WorkerId>,
}

/// A member that others are waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Absentee {
    /// The worker's name.
    pub worker: WorkerId,
    /// How long ago the server last heard from the worker.
    pub last_heard: Duration,
}

/// Completes the sentence "waiting for ...".
impl fmt::Display for WaitingFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_NAMED: usize = 8;
        let (named, others) = self.workers.split_at(self.workers.len().min(MOST_NAMED));
        let mut parts = Vec::new();
        if !named.is_empty() {
            let names = list(named.iter().map(|absent| format!("{:?}", absent.worker)));
            let silences = list(named.iter().map(|absent| Seconds(absent.last_heard).to_string()));
            parts
                .push(format!("worker{} {names} (last heard {silences} ago)", plural(named.len())));
        }
        let counts = [
            (others.len(), "other worker", ""),
            (self.unjoined, "more worker", " to join"),
            (self.unleased, "task", " that no worker has leased"),
        ];
        for (count, noun, rest) in counts.into_iter().filter(|(count, ..)| *count > 0) {
            parts.push(format!("{count} {noun}{}{rest}", plural(count)));
        }
        f.write_str(&if parts.is_empty() { "a worker to join".into() } else { list(parts) })
    }
}

fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    match items.into_iter().collect::<Vec<_>>().as_slice() {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        items => items.concat(),
    }
}

/// Displays a duration in rounded seconds: `60 s`, `2.5 s`, `0.02 s`.
pub(crate) struct Seconds(pub(crate) Duration);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs_f64();
        let precision = if seconds < 1.0 { 1000.0 } else { 10.0 };
        write!(f, "{} s", (seconds * precision).round() / precision)
    }
}
