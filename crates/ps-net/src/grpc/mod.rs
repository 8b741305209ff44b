//! The service's gRPC side: accepts connections, terminates TLS, receives each stream's calls and sends their answers.

mod delivery;
mod exchange;
pub(crate) mod listener;
mod outbox;
mod routes;
pub(crate) mod tls;

pub(crate) use self::listener::{Capacity, MAX_REFUSED};
pub(crate) use self::routes::routes;
