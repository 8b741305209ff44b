//! Defines the interface between a client and a server, whether the server is in this process or remote.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::{GroupCall, Request, Response};
use crate::base::{ClientId, Epoch, Error, Place, Position, Result, WorkerId};
use crate::memory::Memory;

/// A client's transport to a server.
pub trait Connection: Send + Sync {
    /// Sends `call`, and arranges for `reply` to be called exactly once.
    ///
    /// This blocks only while the server's queues are full, and never past the call's timeout. Calls submitted one
    /// after another are considered in that order. The connection drops the call's tensors before it replies.
    fn submit(&self, call: Call, reply: Reply);

    /// Whether the connection accepts the requests of a [loan](crate::advanced::Loan). Only a server in this process
    /// does. Part of the advanced layer.
    fn lends_tables(&self) -> bool {
        false
    }

    /// Replaces each [recalled](crate::TensorMemory::is_recalled) tensor of a waiting call by a copy. This may skip
    /// tensors that are being processed, so call it repeatedly until the memory is free. Part of the advanced layer.
    fn release_memory(&self) {}

    /// The server state that a network service needs, or `None` if the server is not in this process.
    /// Part of the advanced layer.
    fn vitals(&self) -> Option<Arc<dyn Vitals>> {
        None
    }
}

/// The state of a running server that can be read without a request. Holding this does not keep the server running.
/// Part of the advanced layer.
pub trait Vitals: Send + Sync {
    /// The random number that identifies this run of the server. A replica begins a new run with each copy that it loads.
    fn epoch(&self) -> Epoch;

    /// For each earlier run that changed a table, the log position of the last such change that this run has recovered.
    fn recovered(&self) -> Vec<Position>;

    /// Whether the server leads, and in which term.
    fn standing(&self) -> Standing;

    /// The [log position](Position::log_len) of this run's latest table change that a response may have revealed,
    /// or 0. With a journal that change is durable, and every standby has it.
    fn revealed(&self) -> u64;

    /// The memory limit of this run, against which a network service counts its own buffers too.
    fn memory(&self) -> Arc<Memory>;

    /// If the server runs rounds, the number of nodes that they start with.
    fn nodes_in_rounds(&self) -> Option<usize>;

    /// Why the server has stopped taking requests, or `None` while it is running.
    fn stopped(&self) -> Option<Error>;
}

/// What a client needs to know to choose among a primary and its standbys. Part of the advanced layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// Whether the server is a replica, or has been fenced.
    pub follows: bool,
    /// The server's term. Of two servers that lead, the one with the lower term is out of date.
    pub term: u64,
    /// Whether the server has recovered records that a standby may lack, and so a promotion may still undo.
    pub is_unconfirmed: bool,
}

/// A process-wide logical timestamp that orders two kinds of event: a client accepts the state of its server, and a
/// connection finds that the server has lost state. Part of the advanced layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    /// Returns a moment that is later than every moment so far.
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

/// Receives the answer to a call. The callback may run on a server thread, or inside any client's call of
/// [`Connection::submit`], so it must not block.
pub type Reply = Box<dyn FnOnce(Result<Response>) + Send>;

/// A request with its caller and its timeout.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The caller's identity.
    pub caller: Caller,
    /// The request.
    pub request: Request,
    /// How long the request may wait for room or for other workers. Work that has been committed is always finished.
    pub timeout: Duration,
    /// The call fails with [`Error::StateLost`] if the connection finds, after this moment, that the server has lost
    /// state. Part of the advanced layer.
    pub since: Option<Moment>,
    /// What a router asks of one server of a group. Part of the advanced layer.
    pub group: Option<Box<GroupCall>>,
}

impl Call {
    /// Creates a call with neither `since` nor `group` set.
    pub fn new(caller: Caller, request: Request, timeout: Duration) -> Self {
        Self { caller, request, timeout, since: None, group: None }
    }
}

/// The identity of the client that makes a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caller {
    /// The caller's name, as shown in statistics and errors.
    pub worker: WorkerId,
    /// Set by a client that joins. With `None` the caller is a guest, for whom no step ever waits.
    pub client: Option<ClientId>,
    /// The place in a group of servers that the caller assumes for this server. Set by the router.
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
