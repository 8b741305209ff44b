//! Tracks a pull or a push in flight, and converts its result to plain Python values.

use std::time::Duration;

use numpy::PyArray1;
use parking_lot::Mutex;
use ps_worker::{Epoch, Metrics, Pulled, Pushed, Version, Weights};
use pyo3::prelude::*;

use crate::arrays::Output;
use crate::error::{Result, invalid};
use crate::owned::ProcessOwned;
use crate::waiting::until_some;

/// A table version as Python sees it: an `(epoch, count)` pair for each server.
pub(crate) type VersionPairs = Vec<(Option<u64>, u64)>;

pub(crate) fn to_pairs(version: &Version) -> VersionPairs {
    let servers = version.servers().unwrap_or(std::slice::from_ref(version));
    servers.iter().map(|server| (server.epoch().map(|epoch| epoch.0), server.count())).collect()
}

pub(crate) fn from_pairs(pairs: VersionPairs) -> Version {
    let one = |(epoch, count): (Option<u64>, u64)| {
        epoch.map_or(Version::new(count), |epoch| Version::in_epoch(Epoch(epoch), count))
    };
    match pairs[..] {
        [only] => one(only),
        _ => Version::of_servers(pairs.into_iter().map(one)),
    }
}

pub(crate) enum Pending {
    Pull(ps_worker::Ticket<Pulled>),
    Push(ps_worker::Ticket<Pushed>),
}

impl Pending {
    fn is_ready_within(&self, time: Duration) -> bool {
        match self {
            Self::Pull(ticket) => ticket.is_ready_within(time),
            Self::Push(ticket) => ticket.is_ready_within(time),
        }
    }

    fn release_memory(&self) {
        match self {
            Self::Pull(ticket) => ticket.release_memory(),
            Self::Push(ticket) => ticket.release_memory(),
        }
    }

    fn wait(self) -> ps_worker::Result<Pushed> {
        match self {
            Self::Pull(ticket) => ticket
                .wait()
                .map(|pulled| Pushed::new(pulled.step, Vec::new(), None, pulled.weights)),
            Self::Push(ticket) => ticket.wait(),
        }
    }
}

/// The result of one read: the values (`None` if written to the output array), their version, which rows are stored,
/// and whether the table has diverged.
type Read<'py> = (Option<Output>, VersionPairs, Option<Bound<'py, PyArray1<bool>>>, bool);

/// The step, the version of each update, the round's participants and metrics, and the reads.
type Answer<'py> = (u64, Vec<VersionPairs>, Vec<String>, Option<Metrics>, Vec<Read<'py>>);

#[pyclass(frozen, module = "paramserve._native")]
pub(crate) struct Ticket {
    pending: ProcessOwned<Mutex<Option<Pending>>>,
    /// The memory address of each read's output array, used to tell whether the result was written in place.
    targets: Vec<Option<usize>>,
}

impl Ticket {
    pub(crate) fn start(
        py: Python<'_>,
        start: impl FnOnce() -> Pending + Send,
        targets: Vec<Option<usize>>,
    ) -> Result<Self> {
        let pending = py.detach(start);
        // Check for Ctrl-C before Python gets the ticket. Raised later, the exception's traceback would keep the ticket
        // alive, and the caller's arrays borrowed.
        py.check_signals()?;
        Ok(Self { pending: ProcessOwned::new("request", Some(pending).into()), targets })
    }
}

#[pymethods]
impl Ticket {
    /// Whether `wait` would return at once. False while another thread waits.
    fn is_ready(&self) -> Result<bool> {
        let pending = self.pending.get()?;
        let is_ready = |pending: &Pending| pending.is_ready_within(Duration::ZERO);
        Ok(pending.try_lock().is_some_and(|pending| pending.as_ref().is_none_or(is_ready)))
    }

    fn wait<'py>(&self, py: Python<'py>) -> Result<Answer<'py>> {
        let pending = self.pending.get()?;
        let answer = until_some(py, |time| {
            let mut pending = pending.lock();
            pending
                .as_ref()
                .is_none_or(|pending| pending.is_ready_within(time))
                .then(|| pending.take().map(Pending::wait))
        });
        let answer = answer.inspect_err(|_| {
            py.detach(|| pending.lock().iter().for_each(Pending::release_memory))
        })?;
        let Pushed { next_step, versions, round, weights, .. } =
            answer.ok_or_else(|| invalid("this request's answer has been taken"))??;
        let read = |(weights, target): (Weights, &Option<usize>)| {
            let Weights { values, version, found, diverged, .. } = weights;
            let is_in_place = *target == Some(values.as_bytes().as_ptr().addr());
            let found = (!found.is_empty()).then(|| PyArray1::from_vec(py, found));
            ((!is_in_place).then_some(Output(values)), to_pairs(&version), found, diverged)
        };
        let participants =
            round.iter().flat_map(|round| &*round.participants).map(ToString::to_string);
        Ok((
            next_step.0,
            versions.iter().map(to_pairs).collect(),
            participants.collect(),
            round.as_ref().map(|round| Metrics::clone(&round.metrics)),
            weights.into_iter().zip(&self.targets).map(read).collect(),
        ))
    }
}

/// Releases the GIL while dropping a pending request, because returning the borrowed arrays may take a while.
impl Drop for Ticket {
    fn drop(&mut self) {
        if self.pending.get().is_ok_and(|pending| pending.lock().is_some()) {
            Python::try_attach(|py| self.pending.close(py));
        }
    }
}
