//! Makes one server's calls on another, over any connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use ps_core::advanced::{Replicate, Shipment};
use ps_core::{Call, Caller, Connection, Error, Request, Response, Result};

use super::node::TICK;

/// Long enough for one very large record on a slow link. A connection notices a dead link much sooner, and resends.
const TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub(super) struct Link(pub(super) Arc<dyn Connection>);

/// A call that is under way.
pub(super) struct Pending(Receiver<Result<Response>>);

impl Link {
    pub(super) fn start(&self, call: Replicate) -> Pending {
        let (sender, answer) = bounded(1);
        let call = Call::new(Caller::guest("replica"), Request::Replicate(call.into()), TIMEOUT);
        self.0.submit(call, Box::new(move |result| drop(sender.send(result))));
        Pending(answer)
    }
}

impl Pending {
    /// Waits for the answer for as long as it `is_wanted`.
    pub(super) fn wait(self, is_wanted: impl Fn() -> bool) -> Result<Shipment> {
        loop {
            match self.0.recv_timeout(TICK) {
                Ok(Ok(Response::Shipped(shipment))) => return Ok(*shipment),
                Ok(Err(error)) => return Err(error),
                Err(error) if error.is_timeout() && is_wanted() => {}
                Ok(Ok(_)) | Err(_) => return Err(unexpected()),
            }
        }
    }

    /// Waits at most `time` for a call that has nothing to report.
    pub(super) fn finish_within(self, time: Duration) -> Result<()> {
        self.0.recv_timeout(time).map_err(|_| unexpected())?.map(drop)
    }
}

pub(super) fn unexpected() -> Error {
    Error::unknown("it has not answered as expected")
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Link")
    }
}
