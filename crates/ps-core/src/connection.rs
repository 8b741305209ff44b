//! The one interface between a client and a server, wherever the server is.

use std::sync::Arc;
use std::time::Duration;

use crate::{ClientId, Place, Request, Response, Result, WorkerId};

/// A way to reach a server.
pub trait Connection: Send + Sync {
    /// Sends `call`, and arranges for `reply` to be called exactly once.
    ///
    /// This blocks only while the server's queues are full, and never past the call's timeout.
    /// Calls made one after another are considered in that order.
    fn submit(&self, call: Call, reply: Reply);

    /// Whether it takes the requests of a [loan](crate::loan). Only a server in this process does.
    #[doc(hidden)]
    fn lends_tables(&self) -> bool {
        false
    }
}

impl<C: Connection + ?Sized> Connection for Arc<C> {
    fn submit(&self, call: Call, reply: Reply) {
        (**self).submit(call, reply);
    }

    fn lends_tables(&self) -> bool {
        (**self).lends_tables()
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
}

impl Call {
    /// From its fields.
    pub fn new(caller: Caller, request: Request, timeout: Duration) -> Self {
        Self { caller, request, timeout }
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
