//! Writes and reads frames as the gRPC messages of an HTTP/2 body.
//!
//! tonic's codec would copy each chunk into a buffer of its own on either side. Here a tensor goes from its own memory
//! to the socket, and from HTTP/2's buffer into its destination. `--bench wire` shows the gain.

use std::marker::PhantomData;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use prost::Message;
use tonic::body::Body;
use tonic::codegen::http::HeaderMap;
use tonic::{Code, Status};

use super::Sending;
use super::payload::chunks;
use super::proto::{ClientFrame, ServerFrame};

pub(crate) const SERVICE: &str = "paramserve.v1.ParameterServer";
pub(crate) const PATH: &str = "/paramserve.v1.ParameterServer/Exchange";
pub(crate) const CONTENT_TYPE: &str = "application/grpc";

/// A gRPC message starts with a compression flag and the message's length.
const PREFIX_BYTES: usize = 5;
/// The protobuf tag of the field `data`, in both client and server frames.
const DATA_TAG: u8 = 2 << 3 | 2;
/// A payload below this size is copied into the first frame, so that a small call is a single buffer.
const INLINE_BYTES: u64 = 16 << 10;

/// A frame of either direction.
pub(crate) trait Frame: Message + Default + 'static {
    fn data(&mut self) -> &mut Bytes;

    /// The number of bytes in shared memory that stand for the frame's data.
    fn shared(&mut self) -> &mut u32;
}

/// A [`ClientFrame`] whose call is still encoded, so that the service can reserve memory before decoding it.
#[derive(Message)]
pub(crate) struct RawClientFrame {
    #[prost(bytes = "bytes", optional, tag = "1")]
    pub(crate) call: Option<Bytes>,
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) data: Bytes,
    #[prost(uint32, tag = "4")]
    shared: u32,
}

macro_rules! frames {
    ($($frame:ty),+) => {$(
        impl Frame for $frame {
            fn data(&mut self) -> &mut Bytes {
                &mut self.data
            }

            fn shared(&mut self) -> &mut u32 {
                &mut self.shared
            }
        }
    )+};
}

frames!(ClientFrame, RawClientFrame, ServerFrame);

/// The bytes of a call or an answer: the frame `head`, and then the chunks of the payload.
pub(crate) fn pieces(
    mut head: impl Frame,
    sending: Arc<impl Sending>,
) -> impl Iterator<Item = Bytes> {
    let is_small = sending.payload().lock().len() < INLINE_BYTES;
    let mut chunks = chunks(sending);
    if is_small {
        *head.data() = chunks.next().unwrap_or_default();
    }
    [encode(&head)].into_iter().chain(chunks.flat_map(data_frame))
}

/// The bytes of a frame that has only `data`, which is not copied.
pub(crate) fn data_frame(data: Bytes) -> [Bytes; 2] {
    let field_bytes = 1 + prost::length_delimiter_len(data.len());
    let mut start = prefix(field_bytes + data.len(), field_bytes);
    start.put_u8(DATA_TAG);
    prost::encode_length_delimiter(data.len(), &mut start).expect("it grows as needed");
    [start.freeze(), data]
}

/// The bytes of one frame.
pub(crate) fn encode(frame: &impl Frame) -> Bytes {
    let mut bytes = prefix(frame.encoded_len(), frame.encoded_len());
    frame.encode(&mut bytes).expect("it grows as needed");
    bytes.freeze()
}

fn prefix(message_bytes: usize, room: usize) -> BytesMut {
    let mut prefix = BytesMut::with_capacity(PREFIX_BYTES + room);
    prefix.put_u8(0);
    prefix.put_u32(message_bytes.try_into().unwrap_or(u32::MAX));
    prefix
}

pub(crate) fn request_body(pieces: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    Body::new(StreamBody::new(pieces.map(|piece| Ok::<_, Status>(http_body::Frame::data(piece)))))
}

/// A response body that ends at the first error, which is sent in the trailers.
pub(crate) fn response_body(
    pieces: impl Stream<Item = Result<Bytes, Status>> + Send + 'static,
) -> Body {
    let frame = |piece: Result<Bytes, Status>| match piece {
        Ok(piece) => Ok::<_, Status>(http_body::Frame::data(piece)),
        Err(status) => {
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers).map(|()| http_body::Frame::trailers(trailers))
        }
    };
    Body::new(StreamBody::new(pieces.chain(stream::iter([Err(Status::ok(""))])).map(frame)))
}

/// Reads frames from a body. A frame with only data may be returned as several frames, each with a part of the data.
pub(crate) struct Frames<F> {
    body: Body,
    /// Bytes that have been received and not yet consumed.
    rest: Bytes,
    /// How many bytes of the current data-only frame are still to come.
    data_left: usize,
    most_bytes: usize,
    frame: PhantomData<fn() -> F>,
}

impl<F: Frame> Frames<F> {
    pub(crate) fn new(body: Body, most_bytes: usize) -> Self {
        Self { body, rest: Bytes::new(), data_left: 0, most_bytes, frame: PhantomData }
    }

    /// The next frame, or `None` at the end of the stream. Not cancel safe: after a cancellation, the stream cannot be
    /// read further.
    pub(crate) async fn next(&mut self) -> Result<Option<F>, Status> {
        if self.data_left == 0 {
            if !self.has_more().await? {
                return Ok(None);
            }
            let mut prefix = self.take(PREFIX_BYTES).await?;
            let (flag, len) = (prefix.get_u8(), prefix.get_u32() as usize);
            if flag != 0 {
                return Err(Status::unimplemented("gRPC's own compression is not supported"));
            }
            if len > self.most_bytes {
                return Err(Status::out_of_range(format!(
                    "a frame has {len} bytes, and the limit is {}",
                    self.most_bytes
                )));
            }
            if !self.skip_to_data(len) {
                let frame = F::decode(self.take(len).await?);
                return frame
                    .map(Some)
                    .map_err(|error| Status::invalid_argument(error.to_string()));
            }
        }
        let mut frame = F::default();
        *frame.data() = self.take_some(self.data_left).await?;
        self.data_left -= frame.data().len();
        Ok(Some(frame))
    }

    /// If the next message, of `len` bytes, has only the field `data`, skips the field's tag and length and returns
    /// true.
    fn skip_to_data(&mut self, len: usize) -> bool {
        let [DATA_TAG, field @ ..] = &self.rest[..] else { return false };
        let mut field = field;
        let data_bytes = prost::decode_length_delimiter(&mut field).unwrap_or(0);
        let start = self.rest.len() - field.len();
        let is_all = data_bytes > 0 && len.checked_sub(start) == Some(data_bytes);
        if is_all {
            self.rest.advance(start);
            self.data_left = data_bytes;
        }
        is_all
    }

    /// Takes the next `len` bytes. Memory is allocated only as they arrive, so a false length costs nothing.
    async fn take(&mut self, len: usize) -> Result<Bytes, Status> {
        if self.rest.len() >= len {
            return Ok(self.rest.split_to(len));
        }
        let mut joined = BytesMut::new();
        while joined.len() < len {
            joined.extend_from_slice(&self.take_some(len - joined.len()).await?);
        }
        Ok(joined.freeze())
    }

    async fn take_some(&mut self, most: usize) -> Result<Bytes, Status> {
        if !self.has_more().await? {
            return Err(Status::invalid_argument("the stream ends within a frame"));
        }
        Ok(if most < self.rest.len() {
            self.rest.split_to(most)
        } else {
            std::mem::take(&mut self.rest)
        })
    }

    async fn has_more(&mut self) -> Result<bool, Status> {
        while self.rest.is_empty() {
            self.rest = Bytes::new();
            match self.body.frame().await.transpose()?.map(http_body::Frame::into_data) {
                Some(Ok(data)) => self.rest = data,
                Some(Err(trailers)) => trailers.trailers_ref().map_or(Ok(()), check_status)?,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

/// Fails if these headers or trailers carry a gRPC status other than OK.
pub(crate) fn check_status(headers: &HeaderMap) -> Result<(), Status> {
    Status::from_header_map(headers).filter(|status| status.code() != Code::Ok).map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::codec::payload::Packer;
    use crate::codec::proto::Call;

    impl Sending for parking_lot::Mutex<Packer> {
        fn payload(&self) -> &Self {
            self
        }
    }

    #[test]
    fn frames_read_the_same_wherever_the_bytes_are_cut() {
        let values: Vec<u8> = (0..300_000_u32).map(|index| index as u8).collect();
        let call = |len| {
            let mut payload = Packer::default();
            payload.bytes(values[..len].to_vec());
            pieces(
                ClientFrame { call: Some(Call::default()), ..ClientFrame::default() },
                Arc::new(parking_lot::Mutex::new(payload)),
            )
            .flatten()
        };
        let bytes: Vec<u8> = [0, 9, values.len()].into_iter().flat_map(call).collect();
        for cut in (1..40).chain([1 << 14, 1 << 20]) {
            let pieces: Vec<_> = bytes.chunks(cut).map(Bytes::copy_from_slice).collect();
            let mut frames =
                Frames::<ClientFrame>::new(request_body(stream::iter(pieces)), 1 << 20);
            let frames: Vec<_> =
                std::iter::from_fn(|| frames.next().now_or_never().unwrap().unwrap()).collect();
            assert_eq!(frames.iter().filter(|frame| frame.call.is_some()).count(), 3);
            assert!(
                frames.iter().flat_map(|frame| &frame.data).eq(values[..9].iter().chain(&values))
            );
        }
    }
}
