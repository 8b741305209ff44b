//! One client's stream: puts its calls together, hands them on in order, and sends back the answers.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use ps_core::limits::{MAX_UNANSWERED_PUSHES, at_most};
use ps_core::{
    Call, Caller, Connection, Error, ParameterServerStats, Pulled, Pushed, Request, Response,
    Result,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::task::block_in_place;
use tokio::time::{timeout, timeout_at};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::NamedService;

use super::ServiceLimits;
use super::access::{Access, Tokens};
use super::pool::{Pool, Purpose};
use crate::wire::framing::{self, Frames};
use crate::wire::payload::{Claim, Packer, Unpacker};
use crate::wire::proto::{self, ClientFrame, Hello, ServerFrame};
use crate::wire::{answer, call};

/// While a client has left this much of its answers unread, its next call is not read either.
const MOST_UNREAD_BYTES: u64 = 256 << 20;

/// The keys of all unfinished reads under the read-only token.
const READER_UPLOAD_BYTES: u64 = 256 << 20;
const MAX_FRAME_BYTES: usize = 4 << 20;
/// So that a sender cannot keep an upload open by trickling bytes.
const LEAST_PROGRESS_BYTES: usize = 16 << 10;

/// What all streams share.
pub(super) struct Front {
    connection: Arc<dyn Connection>,
    pub(super) tokens: Tokens,
    limits: ServiceLimits,
    /// In KiB.
    uploads: Semaphore,
    /// The same for the read-only token, which must not be able to keep writers out.
    reader_uploads: Semaphore,
    pool: Pool,
    /// The answers of all streams that are ready and not sent yet.
    unsent: AtomicUsize,
}

impl Front {
    pub(super) fn new(
        connection: Arc<dyn Connection>,
        tokens: Tokens,
        limits: ServiceLimits,
    ) -> Self {
        let uploads = Semaphore::new(limits.upload_bytes.div_ceil(1024) as usize);
        Self {
            connection,
            tokens,
            limits,
            uploads,
            reader_uploads: Semaphore::new((READER_UPLOAD_BYTES / 1024) as usize),
            pool: Pool::default(),
            unsent: 0.into(),
        }
    }

    pub(super) async fn stats(&self) -> Result<Box<ParameterServerStats>> {
        let (sender, answer) = oneshot::channel();
        let call = Call::new(Caller::guest("service"), Request::Stats, self.limits.patience);
        block_in_place(|| {
            self.connection.submit(call, Box::new(|result| drop(sender.send(result))))
        });
        match answer.await {
            Ok(Ok(Response::Stats(stats))) => Ok(stats),
            Ok(Err(error)) => Err(error),
            _ => Err(Error::unknown("the server gave no statistics")),
        }
    }

    /// Waits until no answer is unsent, but no longer than `most`.
    pub(super) fn linger(&self, most: Duration) {
        let start = Instant::now();
        // The last one must still get from the stream to the socket.
        while {
            thread::sleep(Duration::from_millis(5));
            self.unsent.load(Relaxed) > 0 && start.elapsed() < most
        } {}
    }
}

impl fmt::Debug for Front {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Front").field("limits", &self.limits).finish_non_exhaustive()
    }
}

/// The gRPC service, whose one method is `Exchange`.
#[derive(Clone)]
pub(super) struct Door(pub(super) Arc<Front>);

impl NamedService for Door {
    const NAME: &str = framing::SERVICE;
}

impl Service<http::Request<Body>> for Door {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let front = self.0.clone();
        Box::pin(async { Ok(open(front, request).await.unwrap_or_else(Status::into_http)) })
    }
}

async fn open(
    front: Arc<Front>,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Status> {
    if request.uri().path() != framing::PATH {
        return Err(Status::unimplemented("the only method is Exchange"));
    }
    let access = front.tokens.admit(request.headers(), request.extensions());
    let access = access.ok_or_else(|| Status::unauthenticated("the token is missing or wrong"))?;
    let frames = Frames::new(request.into_body(), MAX_FRAME_BYTES);
    let epoch =
        front.stats().await.map_err(|error| Status::unavailable(error.to_string()))?.epoch.0;
    let hello = Some(Hello { epoch, max_request_bytes: front.limits.request_bytes });
    let hello = framing::pieces(ServerFrame { hello, ..ServerFrame::default() }, Packer::default());

    let (sender, mut answers) = mpsc::unbounded_channel();
    let outbox = Outbox { front: front.clone(), sender, unread: watch::Sender::new(0) };
    let places = Arc::new(Semaphore::new(2 * MAX_UNANSWERED_PUSHES));
    tokio::spawn(Exchange { front, access, frames, outbox, places }.run());
    let answers =
        stream::poll_fn(move |context| answers.poll_recv(context)).flat_map(|item| match item {
            Ok(Queued { head, payload, receipt }) => {
                let head = ServerFrame { answer: Some(head), ..ServerFrame::default() };
                let pieces = framing::pieces(head, payload).map(move |piece| {
                    let _until_the_last = &receipt;
                    Ok(piece)
                });
                stream::iter(pieces).left_stream()
            }
            Err(status) => stream::iter([Err(status)]).right_stream(),
        });
    let body = framing::response_body(stream::iter(hello.map(Ok)).chain(answers));
    Ok(http::Response::builder()
        .header("content-type", framing::CONTENT_TYPE)
        .body(body)
        .expect("its header is valid"))
}

struct Queued {
    head: proto::Answer,
    payload: Packer,
    receipt: Receipt,
}

/// Counts an answer as unsent for as long as it lives.
struct Receipt {
    front: Arc<Front>,
    unread: watch::Sender<u64>,
    bytes: u64,
    _place: OwnedSemaphorePermit,
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.unread.send_modify(|unread| *unread -= self.bytes);
        self.front.unsent.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone)]
struct Outbox {
    front: Arc<Front>,
    /// Each answer in it holds one of the stream's places.
    sender: mpsc::UnboundedSender<Result<Queued, Status>>,
    unread: watch::Sender<u64>,
}

impl Outbox {
    fn send(self, id: u64, result: Result<Response>, place: OwnedSemaphorePermit) {
        let (head, payload) = answer::encode(id, result);
        let bytes = payload.len() + prost::Message::encoded_len(&head) as u64;
        self.unread.send_modify(|unread| *unread += bytes);
        self.front.unsent.fetch_add(1, Relaxed);
        let receipt = Receipt { front: self.front, unread: self.unread, bytes, _place: place };
        let _ = self.sender.send(Ok(Queued { head, payload, receipt }));
    }
}

struct Exchange {
    front: Arc<Front>,
    access: Access,
    frames: Frames<ClientFrame>,
    outbox: Outbox,
    /// One for each call that may be unanswered.
    places: Arc<Semaphore>,
}

impl Exchange {
    /// A stream that breaks the framing ends, since nothing after that can be told apart.
    async fn run(mut self) {
        let status = loop {
            let _ =
                self.outbox.unread.subscribe().wait_for(|&unread| unread < MOST_UNREAD_BYTES).await;
            let place = self.places.clone().acquire_owned().await.expect("it is never closed");
            let taken = match self.frames.next().await {
                Ok(Some(ClientFrame { call: Some(head), data })) => {
                    self.take(head, data, place).await
                }
                Ok(Some(_)) => {
                    Err(Status::invalid_argument("a frame has data that belongs to no call"))
                }
                Ok(None) => return,
                Err(status) => Err(status),
            };
            if let Err(status) = taken {
                break status;
            }
        };
        tracing::debug!("a stream has ended: {}", status.message());
        let _ = self.outbox.sender.send(Err(status));
    }

    async fn take(
        &mut self,
        head: proto::Call,
        data: Bytes,
        place: OwnedSemaphorePermit,
    ) -> Result<(), Status> {
        let (front, id) = (self.front.clone(), head.id);
        let claim = Claim::new(&head.arrays)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let bytes = claim.bytes;
        at_most("bytes in a request", bytes, front.limits.request_bytes)
            .map_err(|error| Status::resource_exhausted(error.to_string()))?;

        if self.access == Access::ReadOnly && call::only_reads(&head) {
            at_most("bytes in a reader's request", bytes, READER_UPLOAD_BYTES)
                .map_err(|error| Status::resource_exhausted(error.to_string()))?;
        }
        let kibibytes = if bytes > data.len() as u64 { bytes.div_ceil(1024) as u32 } else { 0 };
        let room = if self.access == Access::ReadOnly && !call::only_reads(&head) {
            Err(Error::ReadOnly)
        } else {
            let uploads = if self.access == Access::ReadOnly {
                &front.reader_uploads
            } else {
                &front.uploads
            };
            timeout(front.limits.patience, uploads.acquire_many(kibibytes))
                .await
                .map_err(|_| Error::Busy { waited: front.limits.patience })
        };
        let mut upload = room.map(|room| {
            (claim.allocate(|_, dtype, len| front.pool.take(&Purpose::Upload(dtype, len))), room)
        });
        self.receive(data, bytes, upload.as_mut().ok().map(|(arrays, _)| arrays)).await?;

        // The room lasts until the server has taken the call.
        let call = upload.and_then(|(mut arrays, room)| {
            arrays.tensors().for_each(|tensor| {
                front.pool.keep(Purpose::Upload(tensor.dtype(), tensor.len()), tensor)
            });
            Ok((call::decode(head, &mut arrays)?, room))
        });
        match call {
            Ok((call, _room)) => block_in_place(|| self.submit(id, call, place)),
            Err(error) => self.outbox.clone().send(id, Err(error), place),
        }
        Ok(())
    }

    /// Reads the `left` bytes of a call, starting with `data`, into `arrays` or into nothing.
    async fn receive(
        &mut self,
        mut data: Bytes,
        mut left: u64,
        mut arrays: Option<&mut Unpacker>,
    ) -> Result<(), Status> {
        let (mut deadline, mut owed) =
            (Instant::now() + self.front.limits.patience, LEAST_PROGRESS_BYTES);
        loop {
            left = left.checked_sub(data.len() as u64).ok_or_else(|| {
                Status::invalid_argument("a call has more data than its arrays hold")
            })?;
            if let Some(arrays) = &mut arrays {
                arrays.fill(&data);
            }
            if left == 0 {
                return Ok(());
            }
            owed = owed.saturating_sub(data.len());
            if owed == 0 {
                (deadline, owed) =
                    (Instant::now() + self.front.limits.patience, LEAST_PROGRESS_BYTES);
            }
            drop(data);
            let frame = timeout_at(deadline.into(), self.frames.next()).await;
            data = match frame.map_err(|_| Status::deadline_exceeded("an upload has stalled"))?? {
                Some(ClientFrame { call: None, data }) if !data.is_empty() => data,
                _ => return Err(Status::invalid_argument("a call's data has ended early")),
            };
        }
    }

    fn submit(&self, id: u64, mut call: Call, place: OwnedSemaphorePermit) {
        let reads = match &mut call.request {
            Request::Pull(pull) => &mut pull.reads[..],
            Request::Push(push) => &mut push.then_pull[..],
            _ => &mut [],
        };
        let purposes: Vec<_> = reads.iter().map(|read| Purpose::Read(read.table.clone())).collect();
        reads
            .iter_mut()
            .zip(&purposes)
            .for_each(|(read, purpose)| read.spare = self.front.pool.take(purpose));
        let outbox = self.outbox.clone();
        let reply = move |result| {
            if let Ok(
                Response::Pulled(Pulled { weights, .. }) | Response::Pushed(Pushed { weights, .. }),
            ) = &result
            {
                purposes.into_iter().zip(weights).for_each(|(purpose, weights)| {
                    outbox.front.pool.keep(purpose, &weights.values)
                });
            }
            outbox.send(id, result, place);
        };
        self.front.connection.submit(call, Box::new(reply));
    }
}
