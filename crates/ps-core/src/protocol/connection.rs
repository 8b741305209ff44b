//! The one interface between a client and a server, wherever the server is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::{Request, Response};
use crate::base::{ClientId, Epoch, Error, Place, Position, Result, WorkerId};
use crate::memory::Memory;

/// A way to reach a server.
pub trait Connection: Send + Sync {
    /// Sends `call`, and arranges for `reply` to be called exactly once.
    ///
    /// This blocks only while the server's queues are full, and never past the call's timeout.
    /// Calls made one after another are considered in that order. The connection lets go of the call's
    /// tensors before it replies.
    fn submit(&self, call: Call, reply: Reply);

    /// Whether it takes the requests of a [loan](crate::protocol::loan). Only a server in this process does.
    /// Part of the advanced layer.
    fn lends_tables(&self) -> bool {
        false
    }

    /// Replaces each [recalled](crate::TensorMemory::is_recalled) tensor of a waiting call by a copy. It need
    /// not reach those that are being worked on, so call it again until the memory is free. Part of the advanced layer.
    fn release_memory(&self) {}

    /// What a service needs to know of the server, if that is in this process. Part of the advanced layer.
    fn vitals(&self) -> Option<Arc<dyn Vitals>> {
        None
    }
}

/// The state of a running server that can be read without a request. It does not keep the server running.
/// Part of the advanced layer.
pub trait Vitals: Send + Sync {
    /// This run's random number.
    fn epoch(&self) -> Epoch;

    /// For each earlier run that changed a table, the last such change that this run has recovered.
    fn recovered(&self) -> &[Position];

    /// The [number](Position::decisions) of the latest change of a table in this run that an answer may have
    /// revealed, or 0. With a journal, that change is durable.
    fn revealed(&self) -> u64;

    /// Its memory limit, against which a service counts its own buffers too.
    fn memory(&self) -> &Arc<Memory>;

    /// Why it takes no more requests, if so.
    fn stopped(&self) -> Option<&Error>;
}

/// Orders two kinds of event in this process: a client accepts the state of its server, and a connection finds
/// that the server has lost state. Part of the advanced layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    /// Later than every moment so far.
    pub fn next() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self(COUNT.fetch_add(1, SeqCst))
    }
}

impl<C: Connection + ?Sized> Connection for Arc<C> {
    fn submit(&self, call: Call, reply: Reply) {
        (**self).submit(call, reply);
    }

    fn lends_tables(&self) -> bool {
        (**self).lends_tables()
    }

    fn release_memory(&self) {
        (**self).release_memory();
    }

    fn vitals(&self) -> Option<Arc<dyn Vitals>> {
        (**self).vitals()
    }
}

/// Receives the answer to a call. It may run on one of the server's threads, or within anyone's call
/// of [`Connection::submit`], so it must not block.
pub type Reply = Box<dyn FnOnce(Result<Response>) + Send>;

/// A request, who makes it, and how long it may wait.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// Who is asking.
    pub caller: Caller,
    /// What they ask.
    pub request: Request,
    /// How long the request may wait for room or for other workers. Work that has been admitted is
    /// always finished.
    pub timeout: Duration,
    /// The call fails with [`Error::StateLost`] if the server is found to have lost state after this.
    /// Part of the advanced layer.
    pub since: Option<Moment>,
    /// A digest of the tables by which a router has cut the request into parts. The call fails with
    /// [`Error::TableChanged`] if the server's tables of those names are others. Part of the advanced layer.
    pub schema: Option<u64>,
}

impl Call {
    /// From its fields.
    pub fn new(caller: Caller, request: Request, timeout: Duration) -> Self {
        Self { caller, request, timeout, since: None, schema: None }
    }
}

/// Who makes a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caller {
    /// The name in statistics and errors.
    pub worker: WorkerId,
    /// Set by a client that joins. Without it the caller is a guest, for whom nobody ever waits.
    pub client: Option<ClientId>,
    /// Which of several servers the caller takes this one for. A router sets it.
    pub place: Place,
}

impl Caller {
    /// A caller that joins, or has joined.
    pub fn member(worker: impl Into<WorkerId>, client: ClientId) -> Self {
        Self { worker: worker.into(), client: Some(client), place: Place::default() }
    }

    /// A caller that never joins.
    pub fn guest(worker: impl Into<WorkerId>) -> Self {
        Self { worker: worker.into(), client: None, place: Place::default() }
    }
}
