//! The two ends of a session: the client resends unanswered calls, and the service admits them.

pub(crate) mod admission;
mod resending;

pub(crate) use self::admission::{
    Access, Peer, Policy, Purpose, READER_UPLOAD_BYTES, SUBMITTING_THREADS, ServiceState, Share,
    Stall, TICK, Tokens, watch_streams,
};
pub use self::resending::{Remote, RemoteBuilder};
