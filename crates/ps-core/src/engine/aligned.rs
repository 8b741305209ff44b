//! Bytes that start on a cache line.

use std::ops::{Deref, DerefMut};

use crate::prefetch::LINE_BYTES;

/// It aligns itself within a plain allocation. glibc cannot serve an aligned request from a freed
/// block of the same size, so slabs that are copied for checkpoints would otherwise grow the heap.
#[derive(Debug, Default)]
pub(super) struct Aligned {
    room: Box<[u8]>,
    start: usize,
}

impl Aligned {
    /// At least `len` zeros.
    pub(super) fn zeros(len: usize) -> Self {
        let room: Box<[u8]> = vec![0; len + LINE_BYTES].into();
        Self { start: room.as_ptr().addr().wrapping_neg() % LINE_BYTES, room }
    }
}

impl Clone for Aligned {
    fn clone(&self) -> Self {
        let len = self.room.len().saturating_sub(LINE_BYTES);
        let mut copy = Self::zeros(len);
        copy[..len].copy_from_slice(&self[..len]);
        copy
    }
}

impl Deref for Aligned {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.room[self.start..]
    }
}

impl DerefMut for Aligned {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.room[self.start..]
    }
}
