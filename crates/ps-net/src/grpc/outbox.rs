//! The answers of one stream, from the server's threads to the client.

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
use crate::session::admission::{Peer, ServiceState};

/// While a client has left this much of its answers unread, its next call is not read either.
const MAX_UNREAD_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub(super) struct Outbox {
    pub(super) service: Arc<ServiceState>,
    pub(super) peer: Arc<Peer>,
    /// Each answer in it holds one of the `permits`.
    sender: mpsc::UnboundedSender<Item>,
    /// One for each call that may be unanswered.
    permits: Arc<Semaphore>,
    unread: watch::Sender<u64>,
}

enum Item {
    Answer(Box<proto::Answer>, Arc<UnsentAnswer>),
    Pulse,
    End(Status),
}

/// The right to answer one call.
pub(super) struct AnswerPermit {
    outbox: Outbox,
    permit: OwnedSemaphorePermit,
}

/// An answer's arrays. It counts as unsent for as long as this lives.
struct UnsentAnswer {
    payload: Mutex<Packer>,
    bytes: u64,
    service: Arc<ServiceState>,
    peer: Arc<Peer>,
    unread: watch::Sender<u64>,
    _room: (Reservation, OwnedSemaphorePermit),
}

impl Outbox {
    /// Also gives the bytes to send.
    pub(super) fn new(
        service: Arc<ServiceState>,
        peer: Arc<Peer>,
        wants_pulses: bool,
    ) -> (Self, impl Stream<Item = Result<Bytes, Status>>) {
        let (sender, mut items) = mpsc::unbounded_channel();
        let pulses = stream::unfold(wants_pulses.then(|| peer.clone()), |peer| async move {
            peer.as_ref()?.needs_pulse.notified().await;
            Some((Item::Pulse, peer))
        });
        let bytes =
            stream::select(stream::poll_fn(move |context| items.poll_recv(context)), pulses)
                .flat_map(|item| {
                    let only = match item {
                        Item::Answer(head, unsent) => {
                            let head =
                                ServerFrame { answer: Some(*head), ..ServerFrame::default() };
                            return stream::iter(framing::pieces(head, unsent).map(Ok))
                                .left_stream();
                        }
                        Item::Pulse => Ok(framing::encode(&ServerFrame::default())),
                        Item::End(status) => Err(status),
                    };
                    stream::iter([only]).right_stream()
                });
        let permits = Arc::new(Semaphore::new(2 * MAX_UNANSWERED_PUSHES));
        (Self { service, peer, sender, permits, unread: watch::Sender::new(0) }, bytes)
    }

    /// Waits until the client has read enough of its answers for another call.
    pub(super) async fn reserve(&self) -> AnswerPermit {
        let _ = self.unread.subscribe().wait_for(|&unread| unread < MAX_UNREAD_BYTES).await;
        AnswerPermit {
            outbox: self.clone(),
            permit: self.permits.clone().acquire_owned().await.expect("it is never closed"),
        }
    }

    /// Ends the stream after the answers so far.
    pub(super) fn end(&self, status: Status) {
        let _ = self.sender.send(Item::End(status));
    }
}

impl AnswerPermit {
    pub(super) fn answer(self, id: u64, result: Result<Response>) {
        let Outbox { service, peer, sender, unread, .. } = self.outbox;
        let (mut head, payload) = answer::encode(id, result);
        head.change = service.revealed();
        let bytes = payload.len() + prost::Message::encoded_len(&head) as u64;
        unread.send_modify(|unread| *unread += bytes);
        service.unsent.fetch_add(1, Relaxed);
        peer.unsent.fetch_add(1, Relaxed);
        let room = (service.memory.count_request(bytes), self.permit);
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
