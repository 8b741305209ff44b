//! Sends and receives a stream's frames, with large payloads in shared memory if the link has any.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use tonic::Status;

use super::{Ring, SLOT_BYTES};
use crate::codec::framing::{self, Frame, Frames};
use crate::codec::{CHUNK_BYTES, Sending, chunks};

/// A smaller payload crosses a socket faster than a slot's grant does.
const LEAST_SHARED_BYTES: u64 = 64 << 10;

/// The way that one stream's payloads take. The default is the stream itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct Route(Option<Arc<Ring>>);

impl From<Option<Ring>> for Route {
    fn from(ring: Option<Ring>) -> Self {
        Self(ring.map(Arc::new))
    }
}

impl Route {
    pub(crate) fn is_shared(&self) -> bool {
        self.0.is_some()
    }

    /// Sends everything from now on through the stream itself, and so ends any wait for the peer to free a slot.
    pub(crate) fn close(&self) {
        self.0.iter().for_each(|ring| ring.close());
    }

    /// The bytes for the stream of a call or an answer that starts with the frame `head`.
    pub(crate) fn pieces<F: Frame, S: Sending>(
        &self,
        head: F,
        sending: Arc<S>,
    ) -> impl Stream<Item = Bytes> + use<F, S> {
        let len = sending.payload().lock().len();
        let Some(ring) = self.0.clone().filter(|_| len >= LEAST_SHARED_BYTES) else {
            return stream::iter(framing::pieces(head, sending)).left_stream();
        };
        let frames =
            stream::unfold((ring, chunks(sending), len), async |(ring, mut chunks, left)| {
                if left == 0 {
                    return None;
                }
                // HTTP/2 may need this thread to send the previous frame, on which the receiver can then start.
                tokio::task::yield_now().await;
                let sent = ring.send(|append| fill_slot(&mut chunks, append)).await;
                let (len, pieces) = match sent {
                    Some(len) => (len, vec![framing::encode(&shared::<F>(len))]),
                    None => chunks
                        .next()
                        .map(|chunk| (chunk.len(), framing::data_frame(chunk).into()))?,
                };
                Some((stream::iter(pieces), (ring, chunks, left - len as u64)))
            });
        stream::iter([framing::encode(&head)]).chain(frames.flatten()).boxed().right_stream()
    }
}

/// Appends chunks for as long as the largest would still fit.
fn fill_slot(chunks: &mut impl Iterator<Item = Bytes>, append: &mut dyn FnMut(&[u8]) -> usize) {
    const { assert!(CHUNK_BYTES <= SLOT_BYTES) };
    while chunks.next().is_some_and(|chunk| append(&chunk) >= CHUNK_BYTES) {}
}

fn shared<F: Frame>(len: usize) -> F {
    let mut frame = F::default();
    *frame.shared() = len as u32;
    frame
}

/// The frames of one stream, with the bytes that they announce in shared memory as their data.
pub(crate) struct Incoming<F> {
    pub(crate) frames: Frames<F>,
    pub(crate) route: Route,
}

impl<F: Frame> Incoming<F> {
    /// See [`Frames::next`]. The frame's data must only be copied, and be dropped before the next frame is awaited.
    pub(crate) async fn next(&mut self) -> Result<Option<F>, Status> {
        let Some(mut frame) = self.frames.next().await? else { return Ok(None) };
        let len = *frame.shared() as usize;
        if len > 0 {
            let data = self
                .route
                .0
                .as_ref()
                .filter(|_| frame.data().is_empty())
                .and_then(|ring| ring.receive(len));
            let malformed =
                || Status::invalid_argument("a frame names shared memory that its link lacks");
            *frame.data() = data.ok_or_else(malformed)?;
        }
        Ok(Some(frame))
    }
}
