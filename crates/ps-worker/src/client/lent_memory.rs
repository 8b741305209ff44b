//! Lends a caller's own memory to one call, and recalls the memory if the caller stops waiting.
//!
//! The owner of foreign memory, such as a NumPy array, may change it as soon as a call has returned, so nothing may
//! touch the memory after that. A connection releases the memory before it answers. A caller that stops waiting sooner
//! recalls the memory, and the call continues with a copy.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ps_core::{Connection, Request, Tensor, TensorMemory};

const POLL: Duration = Duration::from_micros(200);

/// The foreign memory of one call.
pub(crate) struct LentMemory {
    /// Each lent tensor holds a clone, so the reference count shows whether any memory is still lent.
    is_recalled: Arc<AtomicBool>,
    connection: Arc<dyn Connection>,
}

/// A foreign tensor whose holders can see that it has been recalled.
struct Recallable {
    /// Must be declared first, so that the memory is released before the flag's reference count drops.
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
            // An answer's tensor may be offered again as a buffer, so unwrap it instead of nesting wrappers.
            let inner = tensor.memory::<Recallable>().map_or(&*tensor, |earlier| &earlier.tensor);
            let memory = Recallable { tensor: inner.clone(), is_recalled: is_recalled.clone() };
            *tensor = Tensor::over(memory, tensor.dtype(), tensor.shape())
                .expect("it has the same bytes");
        }
        lent
    }

    /// Returns once nothing can reach the memory any longer, or the call `is_answered`.
    ///
    /// A server in this process first finishes the work that it has committed. A remote connection takes at most about a
    /// second.
    pub(crate) fn recall(&self, is_answered: impl Fn() -> bool) {
        let is_out = || Arc::strong_count(&self.is_recalled) > 1 && !is_answered();
        self.is_recalled.store(true, SeqCst);
        while is_out() {
            self.connection.release_memory();
            if is_out() {
                thread::sleep(POLL);
            }
        }
        // Reading the reference count does not synchronize, so fence to see the last holder's writes.
        std::sync::atomic::fence(SeqCst);
    }
}

impl fmt::Debug for LentMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lent").finish_non_exhaustive()
    }
}
