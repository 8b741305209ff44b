//! The limits on the memory, connections and time that clients may take from a service.

use std::time::Duration;

use ps_core::Limits;

/// What a [`Service`] lets its clients take. Each is checked before memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServiceLimits {
    /// The bytes of one call's arrays. The server's memory limit bounds it too. Default: 8 GiB.
    pub request_bytes: u64,
    /// The bytes that all unfinished uploads have announced. Others wait. The server's memory limit
    /// bounds it too. Default: 16 GiB.
    pub upload_bytes: u64,
    /// The connections of each port, as far as the process has file descriptors for them. Default: 4,096.
    pub connections: usize,
    /// How long an upload may pause, and a new connection may go without a valid call. Default: 10 s.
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
