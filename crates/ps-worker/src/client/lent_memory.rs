//! Lends a caller's own memory to one call, and gets it back if the caller stops waiting.
//!
//! A tensor over foreign memory, such as a NumPy array, can be changed by its owner as soon as a call has
//! returned. A connection lets go of it before it answers. If the caller leaves sooner, it recalls the memory,
//! and the call goes on with a copy.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ps_core::{Connection, Request, Tensor, TensorMemory};

const POLL: Duration = Duration::from_micros(200);

/// The foreign memory of one call.
pub(crate) struct LentMemory {
    /// Each tensor that is still lent has a clone.
    is_recalled: Arc<AtomicBool>,
    connection: Arc<dyn Connection>,
}

struct Recallable {
    /// Dropped first, so that the memory is free by the time that the clone of the flag is gone.
    tensor: Tensor,
    is_recalled: Arc<AtomicBool>,
}

impl TensorMemory for Recallable {
    fn bytes(&self) -> &[u8] {
        self.tensor.as_bytes()
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        self.tensor.bytes_in_place()
    }

    fn is_recalled(&self) -> bool {
        self.is_recalled.load(SeqCst)
    }
}

impl LentMemory {
    /// Makes the foreign tensors of `request` recallable, if it has any.
    pub(crate) fn new(request: &mut Request, connection: &Arc<dyn Connection>) -> Option<Self> {
        let mut lent = None;
        for tensor in request.tensors_mut().into_iter().filter(|tensor| tensor.is_foreign()) {
            let Self { is_recalled, .. } = lent.get_or_insert_with(|| Self {
                is_recalled: Arc::default(),
                connection: connection.clone(),
            });
            // An answer comes in the memory that was offered for it, and may be offered again.
            let inner = tensor.memory::<Recallable>().map_or(&*tensor, |earlier| &earlier.tensor);
            let memory = Recallable { tensor: inner.clone(), is_recalled: is_recalled.clone() };
            *tensor = Tensor::over(memory, tensor.dtype(), tensor.shape())
                .expect("it has the same bytes");
        }
        lent
    }

    /// Returns once nothing can reach the memory any longer, or the call `is_answered`.
    ///
    /// It waits for a server in this process to finish work that it has admitted, and at most about a second
    /// for a link.
    pub(crate) fn recall(&self, is_answered: impl Fn() -> bool) {
        let is_out = || Arc::strong_count(&self.is_recalled) > 1 && !is_answered();
        self.is_recalled.store(true, SeqCst);
        while is_out() {
            self.connection.release_memory();
            if is_out() {
                thread::sleep(POLL);
            }
        }
        // What the last holder has written must be visible by now.
        std::sync::atomic::fence(SeqCst);
    }
}

impl fmt::Debug for LentMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lent").finish_non_exhaustive()
    }
}
