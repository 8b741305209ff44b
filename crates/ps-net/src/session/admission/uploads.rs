//! Decides when a call's arrays may be received, so that they stay within the server's memory limit.
//!
//! Processing a call takes memory beyond the call's own arrays. If uploads could take all the memory for requests, they
//! would deadlock waiting for each other. So uploads that the server has not accepted yet share a quarter of it.
//! In rounds they share three quarters, since all nodes upload at once and their pushes take little more.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ps_core::advanced::{Memory, Reservation};
use ps_core::{Error, Result};

use super::Access;
use crate::codec::{FRAME_BYTES, WINDOW_BYTES};

/// The limit on all unfinished uploads under the read-only token, so that readers cannot starve writers of memory.
pub(crate) const READER_UPLOAD_BYTES: u64 = 256 << 20;
/// How often a waiting upload checks for room.
const POLL: Duration = Duration::from_millis(2);
const MIN_WAITING_UPLOADS: usize = 64;
const MIN_WINDOW_BYTES: u64 = 256 << 10;

/// Returns the server's memory accounting, which a replica replaces with each copy that it loads.
pub(super) type MemorySource = Box<dyn Fn() -> Arc<Memory> + Send + Sync>;

pub(crate) struct Uploads {
    pub(super) memory: MemorySource,
    max_bytes: u64,
    quarters: u64,
    /// How many uploads must be able to wait at once.
    waiting: u64,
    /// The bytes in use of each [`Budget`].
    taken: Mutex<[u64; 3]>,
}

/// The separate byte budgets from which an upload takes a [`Share`].
#[derive(Clone, Copy, Debug)]
enum Budget {
    /// Uploads with full access that the server has not accepted yet.
    Writers,
    /// Uploads under the read-only token that the server has not accepted yet.
    Readers,
    /// The bytes that HTTP/2 may have buffered for uploads that are waiting for room.
    Buffered,
}

/// One upload's share of a [`Budget`]. Dropping the share returns it.
pub(crate) struct Share<'a> {
    uploads: &'a Uploads,
    budget: Budget,
    bytes: u64,
}

impl Uploads {
    /// `nodes` is the number of nodes, if the server runs rounds.
    pub(super) fn new(memory: MemorySource, max_bytes: u64, nodes: Option<usize>) -> Self {
        Self {
            memory,
            max_bytes,
            quarters: if nodes.is_some() { 3 } else { 1 },
            waiting: nodes.unwrap_or(0).max(MIN_WAITING_UPLOADS) as u64,
            taken: Mutex::default(),
        }
    }

    /// The HTTP/2 flow-control window of a stream. It shrinks with the memory limit, so that 64 uploads can wait, or in
    /// rounds those of all nodes.
    pub(crate) fn window_bytes(&self) -> u32 {
        let share = (self.memory)().headroom() / 2 / self.waiting;
        share.clamp(MIN_WINDOW_BYTES, WINDOW_BYTES.into()) as u32
    }

    /// The largest HTTP/2 frame. Each connection keeps a buffer of up to twice that size.
    pub(crate) fn frame_bytes(&self) -> u32 {
        FRAME_BYTES.min(self.window_bytes() / 4)
    }

    /// Waits at most `timeout` for room for an upload of `bytes`. Keep the share until the server has accepted the
    /// call, and the reservation until the server has answered.
    pub(crate) async fn admit(
        &self,
        bytes: u64,
        access: &Access,
        timeout: Duration,
    ) -> Result<(Share<'_>, Reservation)> {
        let (memory, mut waited, mut waiting) = ((self.memory)(), Duration::ZERO, None);
        loop {
            let refusal = match self.try_admit(&memory, bytes, access) {
                Ok(room) => return Ok(room),
                Err(refusal) => refusal.unwrap_or(Error::Busy { waited }),
            };
            memory.check_request(bytes)?;
            if waiting.is_none() {
                let buffered = bytes.min(self.window_bytes().into());
                let share = self.take(Budget::Buffered, buffered, memory.headroom() / 2);
                waiting = share.map(|share| (share, memory.start_waiting()));
            }
            if waiting.is_none() || waited >= timeout {
                return Err(refusal);
            }
            tokio::time::sleep(POLL).await;
            waited += POLL;
        }
    }

    /// Fails with `None` if other uploads have used up the budget, and with an error if the server's memory is full.
    fn try_admit(
        &self,
        memory: &Arc<Memory>,
        bytes: u64,
        access: &Access,
    ) -> Result<(Share<'_>, Reservation), Option<Error>> {
        let quarter = memory.request_room() / 4;
        let share = match access {
            Access::Full | Access::Site(_) if bytes <= Memory::SMALL_REQUEST_BYTES => {
                self.take(Budget::Writers, 0, u64::MAX)
            }
            Access::Full | Access::Site(_) => {
                self.take(Budget::Writers, bytes, self.max_bytes.min(self.quarters * quarter))
            }
            Access::ReadOnly => self.take(Budget::Readers, bytes, READER_UPLOAD_BYTES.min(quarter)),
        };
        Ok((share.ok_or(None)?, memory.reserve_request(bytes)?))
    }

    /// Takes `bytes` from a budget of size `limit`. An upload larger than `limit` is admitted when it is the only one.
    fn take(&self, budget: Budget, bytes: u64, limit: u64) -> Option<Share<'_>> {
        let taken = &mut self.taken.lock()[budget as usize];
        (*taken == 0 || *taken + bytes <= limit).then(|| {
            *taken += bytes;
            Share { uploads: self, budget, bytes }
        })
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.uploads.taken.lock()[self.budget as usize] -= self.bytes;
    }
}
