//! Decides when a call's arrays may be received, so that they stay within the server's memory limit.
//!
//! The server needs more memory to work on a call than the call has brought. If uploads took all the room, each
//! would wait for the others. So those that the server has not taken yet get a quarter of it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ps_core::advanced::{Memory, Reservation};
use ps_core::{Error, Result};

use super::Access;
use crate::codec::WINDOW_BYTES;

/// The keys of all unfinished reads under the read-only token, which must not be able to keep writers out.
pub(crate) const READER_UPLOAD_BYTES: u64 = 256 << 20;
const POLL: Duration = Duration::from_millis(2);
const MIN_WINDOW_BYTES: u64 = 256 << 10;

#[derive(Debug)]
pub(crate) struct Uploads {
    memory: Arc<Memory>,
    max_bytes: u64,
    /// The bytes of each [`Budget`].
    taken: Mutex<[u64; 3]>,
}

/// What a [`Share`] is of.
#[derive(Clone, Copy, Debug)]
enum Budget {
    /// The uploads with full access that the server has not taken yet.
    Writers,
    /// The same for those under the read-only token.
    Readers,
    /// What HTTP/2 may have buffered for the uploads that wait.
    Buffered,
}

/// One upload's share of an [`Budget`], which is given back when this is dropped.
#[derive(Debug)]
pub(crate) struct Share<'a> {
    uploads: &'a Uploads,
    budget: Budget,
    bytes: u64,
}

impl Uploads {
    pub(super) fn new(memory: Arc<Memory>, max_bytes: u64) -> Self {
        Self { memory, max_bytes, taken: Mutex::default() }
    }

    /// What HTTP/2 may have in flight on a stream. It is smaller on a small machine, so that 64 uploads can wait.
    pub(crate) fn window_bytes(&self) -> u32 {
        (self.memory.headroom() / 2 / 64).clamp(MIN_WINDOW_BYTES, WINDOW_BYTES.into()) as u32
    }

    /// Waits for room for at most `timeout`. Keep the share until the server has taken the call, and the
    /// reservation until it has answered.
    pub(crate) async fn admit(
        &self,
        bytes: u64,
        access: Access,
        timeout: Duration,
    ) -> Result<(Share<'_>, Reservation)> {
        let (mut waited, mut waiting) = (Duration::ZERO, None);
        loop {
            let refusal = match self.try_admit(bytes, access) {
                Ok(room) => return Ok(room),
                Err(refusal) => refusal.unwrap_or(Error::Busy { waited }),
            };
            self.memory.check_request(bytes)?;
            if waiting.is_none() {
                let buffered = bytes.min(self.window_bytes().into());
                let share = self.take(Budget::Buffered, buffered, self.memory.headroom() / 2);
                waiting = share.map(|share| (share, self.memory.start_waiting()));
            }
            if waiting.is_none() || waited >= timeout {
                return Err(refusal);
            }
            tokio::time::sleep(POLL).await;
            waited += POLL;
        }
    }

    /// The error is the memory's, unless it is other uploads that are in the way.
    fn try_admit(
        &self,
        bytes: u64,
        access: Access,
    ) -> Result<(Share<'_>, Reservation), Option<Error>> {
        let fair_share = self.memory.request_room() / 4;
        let share = match access {
            Access::Full if bytes <= Memory::SMALL_REQUEST_BYTES => {
                self.take(Budget::Writers, 0, u64::MAX)
            }
            Access::Full => self.take(Budget::Writers, bytes, self.max_bytes.min(fair_share)),
            Access::ReadOnly => {
                self.take(Budget::Readers, bytes, READER_UPLOAD_BYTES.min(fair_share))
            }
        };
        Ok((share.ok_or(None)?, self.memory.reserve_request(bytes)?))
    }

    /// More than the `limit` goes in alone.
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
