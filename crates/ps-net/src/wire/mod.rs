//! Turns calls and answers into frames, and back. Nothing here trusts what it reads.

pub(crate) mod answer;
pub(crate) mod call;
pub(crate) mod fields;
pub(crate) mod framing;
pub(crate) mod payload;

/// The messages of `paramserve.proto`.
#[allow(
    clippy::all,
    clippy::pedantic,
    missing_docs,
    missing_debug_implementations,
    unreachable_pub
)]
pub mod proto {
    tonic::include_proto!("paramserve.v1");
}

pub(crate) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The metadata with which a stream asks for signs of life.
pub(crate) const PULSES: &str = "paramserve-pulses";

/// The most that HTTP/2 may have in flight on a stream, and its largest frame.
pub(crate) const WINDOW_BYTES: u32 = 8 << 20;
pub(crate) const FRAME_BYTES: u32 = 1 << 20;

/// An error with the causes behind it, which is where a transport says what is wrong.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut messages: Vec<_> = std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .collect();
    messages.dedup();
    messages.retain(|message| message != "transport error");
    messages.join(": ")
}

/// Keeps glibc from giving HTTP/2's buffers back to the system after each burst, whose page faults
/// take a quarter of a large transfer's time. It holds on to twice the largest block that it has seen
/// freed, up to 32 MiB. The block is never touched, so this costs other allocators nothing.
pub(crate) fn keep_freed_buffers() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(3 * WINDOW_BYTES as usize)));
}
