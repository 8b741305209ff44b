//! The limits on the memory, connections and time that clients may take from a service.

use std::time::Duration;

use ps_core::Limits;

/// What a [`Service`](crate::Service) lets its clients take. Each limit is checked before memory is allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServiceLimits {
    /// The maximum size of one call's arrays, in bytes. The server's memory limit also applies. Default: 8 GiB.
    pub request_bytes: u64,
    /// The maximum total size of all unfinished uploads, in bytes. Further uploads wait. The server's memory limit also
    /// applies. Default: 16 GiB.
    pub upload_bytes: u64,
    /// The maximum number of connections to each port, if the process has enough file descriptors. Default: 4,096.
    pub connections: usize,
    /// How long an upload may stall, and how long a new connection may take to authenticate. Default: 10 s.
    pub patience: Duration,
}

impl Default for ServiceLimits {
    fn default() -> Self {
        let request_bytes = Limits::default().request_bytes;
        Self {
            request_bytes,
            upload_bytes: 2 * request_bytes,
            connections: 4096,
            patience: Duration::from_secs(10),
        }
    }
}
