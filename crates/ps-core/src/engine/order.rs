//! Admitted work: what the shards do for one moment in history, and who is answered afterwards.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Backend, BackendError, Fetch, Gradient, ShardSet, Table};
use crate::{Optimizer, Pulled, Pushed, Response, Step, Tensor};

/// Work for some shards. Each runs it with [`run`](Self::run), and then [`finish`](Self::finish)
/// gives the answers.
#[derive(Debug)]
pub struct Order<W> {
    changes: Vec<Change>,
    /// They see all of `changes`.
    fetches: Vec<Fetch>,
    shards: ShardSet,
    /// Never locked: the mutex only lets shards share an order whose waiters are not `Sync`.
    answers: Mutex<Vec<(W, Answer)>>,
}

#[derive(Debug)]
pub(crate) enum Change {
    Create { table: Arc<Table>, initial: Option<Tensor> },
    Step(TableStep),
    Keep(Arc<Table>),
    Clear(Arc<Table>),
}

/// One optimizer step of one table.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableStep {
    /// The table.
    pub table: Arc<Table>,
    /// The options of this step.
    pub optimizer: Optimizer,
    /// Counts the table's steps from 1.
    pub number: u64,
    /// The step's gradient is the sum of these, in this order. There is at least one.
    pub terms: Vec<Term>,
}

/// One push's share of a step.
#[derive(Debug)]
#[non_exhaustive]
pub struct Term {
    /// Its gradient.
    pub gradient: Gradient,
    /// What to multiply it by.
    pub scale: f64,
}

/// A response that still lacks the next `fetches` of its order's reads.
#[derive(Debug)]
pub(crate) struct Answer {
    response: Response,
    fetches: usize,
}

impl Change {
    fn shards(&self) -> ShardSet {
        match self {
            Self::Create { table, .. } | Self::Keep(table) | Self::Clear(table) => table.shards(),
            Self::Step(step) => step
                .terms
                .iter()
                .fold(ShardSet::default(), |all, term| all | term.gradient.shards()),
        }
    }
}

impl<W> Order<W> {
    pub(crate) fn new(changes: Vec<Change>) -> Self {
        let shards = changes.iter().fold(ShardSet::default(), |all, change| all | change.shards());
        Self { changes, fetches: Vec::new(), shards, answers: Mutex::default() }
    }

    /// Has `waiter` answered with `response`, into which the weights of `fetches` are put.
    pub(crate) fn answer(&mut self, waiter: W, response: Response, fetches: Vec<Fetch>) {
        self.shards = fetches.iter().fold(self.shards, |all, fetch| all | fetch.shards);
        self.answers.get_mut().push((waiter, Answer { response, fetches: fetches.len() }));
        self.fetches.extend(fetches);
    }

    /// The shards that must run it. There may be none.
    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    /// Does the part of `shard`.
    pub fn run(&self, shard: usize, backend: &mut dyn Backend) -> Result<(), BackendError> {
        let mut live: Vec<&Fetch> = self.fetches.iter().filter(|fetch| !fetch.kept).collect();
        live.sort_by_key(|fetch| fetch.table.id);

        for change in self.changes.iter().filter(|change| change.shards().contains(shard)) {
            match change {
                Change::Create { table, initial } => backend.create(table, initial.as_ref())?,
                Change::Step(step) => {
                    let start = live.partition_point(|fetch| fetch.table.id < step.table.id);
                    let end = live.partition_point(|fetch| fetch.table.id <= step.table.id);
                    backend.step(step, &live[start..end])?;
                }
                Change::Keep(table) => backend.keep(table)?,
                Change::Clear(table) => backend.clear(table)?,
            }
        }
        self.fetches
            .iter()
            .filter(|fetch| fetch.shards.contains(shard))
            .try_for_each(|fetch| backend.read(fetch))
    }

    /// The answers, once every shard has run it. The callers' gradients are released first.
    pub fn finish(self) -> impl Iterator<Item = (W, Response)> {
        drop(self.changes);
        let mut weights = self.fetches.into_iter().map(Fetch::into_weights);
        self.answers.into_inner().into_iter().map(
            move |(waiter, Answer { mut response, fetches })| {
                if let Response::Pulled(Pulled { weights: place, .. })
                | Response::Pushed(Pushed { weights: place, .. }) = &mut response
                {
                    place.extend(weights.by_ref().take(fetches));
                }
                (waiter, response)
            },
        )
    }

    /// Gives up on it after a shard has failed, and returns those who were waiting.
    pub fn abandon(self) -> impl Iterator<Item = W> {
        self.answers.into_inner().into_iter().map(|(waiter, _)| waiter)
    }
}

/// The answer to a pull for `step`, before its weights are read.
pub(crate) fn pulled(step: Step) -> Response {
    Response::Pulled(Pulled { step, weights: Vec::new() })
}
