//! Copies into a tensor that is larger than the cache, without reading the tensor first.
//!
//! A plain store loads the cache line that it is about to overwrite. `memcpy` avoids that only within one huge copy,
//! while a large tensor is written in many pieces. `cargo bench --bench wire` shows the gain.

#![allow(unsafe_code)]

/// A smaller tensor is likely to be in the cache still when it is next read.
const LEAST_BYTES: usize = 16 << 20;

/// Fills `out`, which is a part of a tensor of `tensor_bytes`, with consecutive `pieces`.
pub fn concat<'a>(
    mut out: &mut [u8],
    tensor_bytes: usize,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) {
    let fence = if tensor_bytes >= LEAST_BYTES { Some(Fence) } else { None };
    for piece in pieces {
        let out = out.split_off_mut(..piece.len()).expect("the pieces fit");
        match &fence {
            Some(fence) => fence.copy(out, piece),
            None => out.copy_from_slice(piece),
        }
    }
}

/// Orders its streaming stores before all later accesses, when it is dropped.
struct Fence;

impl Fence {
    #[expect(clippy::unused_self, reason = "the stores need a fence to follow them")]
    fn copy(&self, out: &mut [u8], bytes: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__m128i, _mm_stream_si128};

            let (start, vectors, end) = bytemuck::pod_align_to_mut::<_, __m128i>(out);
            let (first, rest) = bytes.split_at(start.len());
            let (middle, last) = rest.split_at(size_of_val(vectors));
            start.copy_from_slice(first);
            for (vector, &bytes) in vectors.iter_mut().zip(middle.as_chunks::<16>().0) {
                // SAFETY: every x86-64 CPU has SSE2, and `vector` is aligned. `concat` borrows the memory until it has
                // dropped the fence, and touches no byte twice.
                unsafe { _mm_stream_si128(vector, bytemuck::cast(bytes)) };
            }
            end.copy_from_slice(last);
        }
        #[cfg(not(target_arch = "x86_64"))]
        out.copy_from_slice(bytes);
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has SSE.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn pieces_of_any_length_and_alignment_arrive_whole() {
        let bytes: Vec<u8> = (1..=200).collect();
        for (offset, piece) in
            (0..17).flat_map(|offset| [1, 15, 16, 47, 200].map(|len| (offset, len)))
        {
            let mut out = [0; 220];
            super::concat(&mut out[offset..][..200], usize::MAX, bytes.chunks(piece));
            assert_eq!(out[..], [&[0; 20][..offset], &bytes, &[0; 20][offset..]].concat());
        }
    }
}
