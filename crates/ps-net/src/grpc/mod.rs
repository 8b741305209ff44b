//! The service's gRPC side: accepting connections, and serving each client's stream.

mod exchange;
pub(crate) mod listener;
mod outbox;
pub(crate) mod tls;

pub(crate) use self::exchange::GrpcService;
pub(crate) use self::listener::{Capacity, MAX_REFUSED};
