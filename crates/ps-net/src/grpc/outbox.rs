//! Queues one stream's answers from the server's threads to the client, and applies backpressure to the client's calls.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use parking_lot::Mutex;
use ps_core::advanced::Reservation;
use ps_core::limits::MAX_UNANSWERED_PUSHES;
use ps_core::{Response, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tonic::Status;

use crate::codec::proto::ServerFrame;
use crate::codec::{Packer, Sending, answer, framing, proto};
use crate::local::Route;
use crate::session::admission::{Peer, ServiceState};

/// While this many bytes of answers are unread by a client, the service reads no further call from its stream.
const MAX_UNREAD_BYTES: u64 = 256 << 20;

/// The sending side of one stream.
#[derive(Clone)]
pub(super) struct Outbox {
    pub(super) service: Arc<ServiceState>,
    pub(super) peer: Arc<Peer>,
    /// Unbounded, so that server threads never block on a send. The `permits` bound the answers in the channel.
    sender: mpsc::UnboundedSender<Item>,
    /// One permit for each call whose answer has not been sent yet.
    permits: Arc<Semaphore>,
    /// The bytes of the queued answers.
    unread: watch::Sender<u64>,
}

enum Item {
    Answer(Box<proto::Answer>, Arc<UnsentAnswer>),
    /// An empty frame, which shows the client that the server is alive.
    Pulse,
    End(Status),
}

/// A reserved slot in the outbox for the answer to one call.
pub(super) struct AnswerPermit {
    outbox: Outbox,
    permit: OwnedSemaphorePermit,
}

/// The arrays of a queued answer. The answer counts as unsent until this is dropped.
struct UnsentAnswer {
    payload: Mutex<Packer>,
    bytes: u64,
    service: Arc<ServiceState>,
    peer: Arc<Peer>,
    unread: watch::Sender<u64>,
    _room: (Reservation, OwnedSemaphorePermit),
}

impl Outbox {
    /// Returns the outbox, and the stream of bytes that forms the response's body.
    pub(super) fn new(
        service: Arc<ServiceState>,
        peer: Arc<Peer>,
        route: Route,
        wants_pulses: bool,
    ) -> (Self, impl Stream<Item = Result<Bytes, Status>>) {
        let (sender, mut items) = mpsc::unbounded_channel();
        let pulses = stream::unfold(wants_pulses.then(|| peer.clone()), |peer| async move {
            peer.as_ref()?.needs_pulse.notified().await;
            Some((Item::Pulse, peer))
        });
        let items = stream::poll_fn(move |context| items.poll_recv(context));
        let bytes = stream::select(items, pulses).flat_map(move |item| {
            let only = match item {
                Item::Answer(head, unsent) => {
                    let head = ServerFrame { answer: Some(*head), ..ServerFrame::default() };
                    return route.pieces(head, unsent).map(Ok).left_stream();
                }
                Item::Pulse => Ok(framing::encode(&ServerFrame::default())),
                Item::End(status) => Err(status),
            };
            stream::iter([only]).right_stream()
        });
        let permits = Arc::new(Semaphore::new(2 * MAX_UNANSWERED_PUSHES));
        (Self { service, peer, sender, permits, unread: watch::Sender::new(0) }, bytes)
    }

    /// Reserves a slot for the next answer, waiting until the client has read enough of the earlier answers.
    pub(super) async fn reserve(&self) -> AnswerPermit {
        let _ = self.unread.subscribe().wait_for(|&unread| unread < MAX_UNREAD_BYTES).await;
        AnswerPermit {
            outbox: self.clone(),
            permit: self.permits.clone().acquire_owned().await.expect("it is never closed"),
        }
    }

    /// Ends the stream with `status`, after the answers that are already queued.
    pub(super) fn end(&self, status: Status) {
        let _ = self.sender.send(Item::End(status));
    }
}

impl AnswerPermit {
    /// Queues the answer to call `id`, with the `roundings` of its weights if any are packed. Never blocks, since the
    /// server's threads call this.
    pub(super) fn answer(
        self,
        id: u64,
        result: Result<Response>,
        roundings: Vec<Option<proto::Rounding>>,
    ) {
        let Outbox { service, peer, sender, unread, .. } = self.outbox;
        let (mut head, payload) = answer::encode(id, result);
        for (weights, rounding) in answer::weights(&mut head).iter_mut().zip(roundings) {
            weights.rounding = rounding;
        }
        (head.change, head.term) = (service.revealed(), service.standing().term);
        let bytes = payload.len() + prost::Message::encoded_len(&head) as u64;
        unread.send_modify(|unread| *unread += bytes);
        service.unsent.fetch_add(1, Relaxed);
        peer.unsent.fetch_add(1, Relaxed);
        let room = (service.memory().count_request(bytes), self.permit);
        let unsent =
            UnsentAnswer { payload: payload.into(), bytes, service, peer, unread, _room: room };
        let _ = sender.send(Item::Answer(head.into(), unsent.into()));
    }
}

impl Sending for UnsentAnswer {
    fn payload(&self) -> &Mutex<Packer> {
        &self.payload
    }
}

impl Drop for UnsentAnswer {
    fn drop(&mut self) {
        self.unread.send_modify(|unread| *unread -= self.bytes);
        self.service.unsent.fetch_sub(1, Relaxed);
        self.peer.unsent.fetch_sub(1, Relaxed);
    }
}
