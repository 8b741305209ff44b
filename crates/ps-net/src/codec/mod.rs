//! Encodes calls and answers as gRPC frames, and decodes them. Everything that is read is treated as untrusted input.

pub(crate) mod answer;
pub(crate) mod call;
mod fields;
pub(crate) mod framing;
mod payload;
pub(crate) mod rounding;

pub(crate) use self::call::Encoded;
pub(crate) use self::fields::nanoseconds;
pub(crate) use self::framing::{CONTENT_TYPE, Frames, PATH, RawClientFrame};
pub(crate) use self::payload::{CHUNK_BYTES, Claim, Packer, Sending, Unpacker, chunks};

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

/// The metadata key with which a client asks for pulses: empty frames that show that a slow connection is alive.
pub(crate) const PULSES: &str = "paramserve-pulses";

/// The metadata key with which a client has the `Hello` wait until the server leads in at least the given term.
pub(crate) const LEADER: &str = "paramserve-leader";

/// HTTP/2's flow-control window for a stream, and its largest frame.
pub(crate) const WINDOW_BYTES: u32 = 8 << 20;
pub(crate) const FRAME_BYTES: u32 = 1 << 20;

/// Formats an error with its chain of causes, since a transport error says what is wrong only in its causes.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut messages: Vec<_> = std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .collect();
    messages.dedup();
    messages.retain(|message| message != "transport error");
    messages.join(": ")
}

/// Keeps glibc from returning HTTP/2's buffers to the system after each burst, since the resulting page faults take a
/// quarter of a large transfer's time. glibc retains twice the largest block that it has seen freed, for blocks of up
/// to 32 MiB, so this frees one large block. The block is never touched, so it costs other allocators nothing.
pub(crate) fn keep_freed_buffers() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(3 * WINDOW_BYTES as usize)));
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use ps_core::{
        Caller, ClientId, Epoch, GradientUpdate, Gradients, Push, PushId, Pushed, Request,
        Response, Step, Version,
    };

    use super::*;

    #[test]
    fn a_push_and_its_answer_have_the_bytes_that_the_proto_file_gives() {
        let (gradient, version) =
            (Gradients::rows([9], vec![1.0_f32]), Version::in_epoch(Epoch(7), 3));
        let mut push =
            Push::new(Step(4), [GradientUpdate::new("a", "t", gradient, Step(4), &version)]);
        push.id = Some(PushId { sequence: 2, answered_below: 1 });
        let call =
            call::encode(&Caller::member("a", ClientId(8)), Request::Push(push), None).unwrap();
        let version_bytes = b"\x0b\x08\x03\x11\x07\0\0\0\0\0\0\0";
        let expected: [&[u8]; _] = [
            b"\x12\x01a\x19\x08\0\0\0\0\0\0\0", // worker, client
            b"\x2a\x03\x12\x01\x01\x2a\x05\x08\x08\x12\x01\x01", // arrays: F32 [1], I64 [1]
            b"\x5a\x30\x0a\x04\x08\x02\x10\x01\x10\x04", // push: id, step
            b"\x1a\x14\x0a\x01t\x12\x02\x10\x01\x1a", // update: table, gradients
            version_bytes,
            b"\x21\0\0\0\0\0\0\xf0\x3f\x49\0\0\0\0\0\0\xf0\x3f", // weight, scale
        ];
        assert_eq!(call.head.encode_to_vec(), expected.concat());

        let pushed = Pushed::new(Step(5), vec![version], None, Vec::new());
        let (head, _) = answer::encode(6, Ok(Response::Pushed(pushed)));
        let expected = [&b"\x08\x06\x42\x0f\x08\x05\x12"[..], &version_bytes[..]];
        assert_eq!(head.encode_to_vec(), expected.concat());
    }
}
