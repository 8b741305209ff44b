//! Serves one client's `Exchange` stream: reassembles calls from frames, and submits them to the server in order.
//!
//! A call is submitted only after its last byte has arrived, so a broken link never applies part of a push.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use prost::Message;
use ps_core::advanced::{Memory, Reservation};
use ps_core::limits::at_most;
use ps_core::{Call, Consistency, Epoch, Error, Request, Result, WorkerId};
use tokio::time::{Instant, sleep};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::NamedService;

use super::delivery::{Delivery, Held};
use super::outbox::{AnswerPermit, Outbox};
use crate::codec::proto::ServerFrame;
use crate::codec::{Claim, Frames, LEADER, PULSES, RawClientFrame, Unpacker, call, framing, proto};
use crate::local::{Incoming, OFFER, Route};
use crate::session::admission::{
    Access, Peer, PoolKey, READER_UPLOAD_BYTES, REVOKED, ServiceState, Share, StallTimer, TICK,
    sites,
};

const MAX_FRAME_BYTES: usize = 4 << 20;
/// A call's head below this size is decoded without reserving memory for it.
const LARGE_HEAD_BYTES: usize = 16 << 10;
/// An upload that stalls for this long while other requests wait for memory loses its memory, and fails as `Busy`.
const YIELD_TIME: Duration = Duration::from_secs(1);

/// The gRPC service, whose one method is `Exchange`.
#[derive(Clone)]
pub(crate) struct GrpcService(pub(crate) Arc<ServiceState>);

impl NamedService for GrpcService {
    const NAME: &str = framing::SERVICE;
}

impl Service<http::Request<Body>> for GrpcService {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let service = self.0.clone();
        Box::pin(async { Ok(open(service, request).await.unwrap_or_else(Status::into_http)) })
    }
}

/// Authenticates a new stream, and starts the task that reads its calls. The response begins with a `Hello`.
async fn open(
    service: Arc<ServiceState>,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Status> {
    let (head, body) = request.into_parts();
    let peer = Peer::of(&head.extensions).clone();
    if head.uri.path() != framing::PATH {
        return Err(Status::unimplemented("the only method is Exchange"));
    }
    peer.refusal.as_deref().map_or(Ok(()), |refusal| Err(Status::resource_exhausted(refusal)))?;
    let access = service
        .policy
        .admit(&head.headers, &peer, &service.revoked)
        .map_err(Status::unauthenticated)?;
    if let Some(term) = head.headers.get(LEADER).and_then(|term| term.to_str().ok()?.parse().ok()) {
        service.wait_to_lead(term).await;
    }
    let run = service.run();
    let mut hello =
        service.hello().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let offer = head.headers.get(OFFER).and_then(|offer| offer.to_str().ok());
    let (ring, secret) = offer.and_then(|offer| service.rings.answer(offer, &peer)).unzip();
    hello.shared_memory_secret = secret.unwrap_or_default();
    let hello = framing::encode(&ServerFrame { hello: Some(hello), ..ServerFrame::default() });

    let (route, wants_pulses) = (Route::from(ring), head.headers.contains_key(PULSES));
    let (outbox, answers) = Outbox::new(service, peer, route.clone(), wants_pulses);
    let frames = Incoming { frames: Frames::new(body, MAX_FRAME_BYTES), route };
    tokio::spawn(Exchange { access, run, frames, outbox }.run());
    let body = framing::response_body(stream::iter([Ok(hello)]).chain(answers));
    Ok(http::Response::builder()
        .header("content-type", framing::CONTENT_TYPE)
        .body(body)
        .expect("its header is valid"))
}

/// The receiving side of one stream.
struct Exchange {
    access: Access,
    /// The run of the server that the `Hello` has described.
    run: Option<Epoch>,
    frames: Incoming<RawClientFrame>,
    outbox: Outbox,
}

/// The arrays of a call that is being received, and the memory reserved for them.
struct Upload<'a> {
    arrays: Unpacker,
    share: Share<'a>,
    memory: Reservation,
}

impl Exchange {
    /// Reads calls until the stream closes. A framing error ends the stream, since later calls could not be delimited.
    async fn run(mut self) {
        let Err(status) = self.receive_calls().await else { return };
        self.frames.route.close();
        tracing::debug!("a stream has ended: {}", status.message());
        self.outbox.end(status);
    }

    async fn receive_calls(&mut self) -> Result<(), Status> {
        loop {
            let permit = self.outbox.reserve().await;
            let Some(RawClientFrame { call, data, .. }) = self.frames.next().await? else {
                return Ok(());
            };
            if self.outbox.service.run() != self.run {
                return Err(Status::unavailable("the replica has loaded a new copy"));
            }
            let no_call = || Status::invalid_argument("a frame has data that belongs to no call");
            self.receive_call(call.ok_or_else(no_call)?, data, permit).await?;
        }
    }

    /// Receives and submits one call. A refused call gets an error as its answer; an `Err` here ends the whole stream.
    async fn receive_call(
        &mut self,
        head: Bytes,
        data: Bytes,
        permit: AnswerPermit,
    ) -> Result<(), Status> {
        let (service, start) = (self.outbox.service.clone(), Instant::now());
        let too_large = |error: Error| Status::resource_exhausted(error.to_string());
        let (_, head_memory) = service
            .uploads
            .admit(decoded_bytes(&head), &self.access, service.limits.patience)
            .await
            .map_err(too_large)?;
        let mut head = proto::Call::decode(head)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let claim = Claim::new(&head.arrays)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let (id, bytes, is_reader) = (head.id, claim.bytes, self.access == Access::ReadOnly);
        at_most("bytes in a request", bytes, service.limits.request_bytes).map_err(too_large)?;

        let room = if let Some(refusal) = self.refusal(&head).await? {
            Err(refusal)
        } else {
            if is_reader {
                at_most("bytes in a reader's request", bytes, READER_UPLOAD_BYTES)
                    .map_err(too_large)?;
            }
            self.outbox.peer.add_member(&call::caller(&head));
            let is_exempt = call::frees_memory(&head) && bytes <= Memory::SMALL_REQUEST_BYTES;
            let needed = if is_exempt { 0 } else { claim.memory_bytes() };
            service.uploads.admit(needed, &self.access, call::timeout(&head)).await
        };
        let mut upload = room.and_then(|(share, memory)| {
            let arrays =
                claim.allocate(|_, dtype, len| service.pool.take_for_upload(dtype, len))?;
            Ok(Upload { arrays, share, memory })
        });
        let freezes = self.receive_arrays(data, bytes, &mut upload).await?;

        let held = Held::take(&mut head);
        let call = upload.and_then(|Upload { mut arrays, share, memory }| {
            arrays.tensors().for_each(|tensor| {
                service.pool.keep(PoolKey::upload(tensor.dtype(), tensor.len()), tensor)
            });
            let call = call::decode(head, &mut arrays)?;
            if is_reader
                && !(call.request.only_reads() && call.group.iter().all(|group| group.only_reads()))
            {
                return Err(Error::ReadOnly);
            }
            Ok((call, share, memory))
        });
        match call {
            Ok((mut call, _share, memory)) => {
                // Deduct the upload's time, since the server must not hold the call past the client's deadline.
                let spent = start.elapsed().saturating_sub(freezes);
                call.timeout =
                    call.timeout.saturating_sub(if spent > TICK { spent } else { Duration::ZERO });
                self.outbox.peer.count_call(&call);
                let (site, memory) = (self.site().cloned(), [head_memory, memory]);
                Delivery { id, site, held, permit, memory }.submit(&service, call).await;
            }
            Err(error) => permit.answer(id, Err(error), Vec::new()),
        }
        Ok(())
    }

    fn site(&self) -> Option<&WorkerId> {
        if let Access::Site(site) = &self.access { Some(site) } else { None }
    }

    fn denied(&self, cause: String) -> Error {
        Error::Denied { address: self.outbox.peer.server.to_string(), cause }
    }

    /// Why this client may not make the call of `head`, as far as that shows. A revoked site leaves, and its stream ends.
    async fn refusal(&mut self, head: &proto::Call) -> Result<Option<Error>, Status> {
        let Outbox { service, peer, .. } = &self.outbox;
        let site = match &self.access {
            Access::Full => return Ok(None),
            Access::ReadOnly => return Ok((!call::only_reads(head)).then_some(Error::ReadOnly)),
            Access::Site(site) => site,
        };
        if service.revoked.contains(site) {
            for member in peer.members().into_iter().filter(|member| member.worker == *site) {
                let leave = Call::new(member, Request::Leave, service.limits.patience);
                service.submit(leave, Box::new(drop)).await;
            }
            return Err(Status::unauthenticated(REVOKED));
        }
        if let Err(cause) = sites::check(site, head) {
            return Ok(Some(self.denied(cause)));
        }
        // Only a member can push, and outside rounds a single push could replace the model.
        if !matches!(head.request, Some(proto::call::Request::Join(_))) {
            return Ok(None);
        }
        Ok(match service.stats().await.map(|stats| stats.consistency) {
            Ok(Consistency::Rounds(_)) => None,
            Ok(_) if service.standing().follows => Some(Error::NotPrimary { primary: None }),
            Ok(mode) => {
                Some(self.denied(format!("a site can join only rounds, and the server is {mode}")))
            }
            Err(error) => Some(error),
        })
    }

    /// Reads the `left` bytes of a call's arrays, starting with `data`. The bytes of a refused `upload` are discarded.
    /// Returns how long this process was frozen meanwhile, which does not count against the call's timeout.
    async fn receive_arrays(
        &mut self,
        mut data: Bytes,
        mut left: u64,
        upload: &mut Result<Upload<'_>>,
    ) -> Result<Duration, Status> {
        let Outbox { service, peer, .. } = &self.outbox;
        let (mut stall, mut tick, mut freezes) =
            (StallTimer::starting_at(peer.traffic.bytes_read()), pin!(sleep(TICK)), Duration::ZERO);
        loop {
            left = left.checked_sub(data.len() as u64).ok_or_else(|| {
                Status::invalid_argument("a call has more data than its arrays hold")
            })?;
            if let Ok(Upload { arrays, .. }) = upload {
                arrays.fill(&data);
            }
            if left == 0 {
                return Ok(freezes);
            }
            drop(data);
            // On a slow link one frame takes many ticks, so progress is judged at the socket.
            let mut next = pin!(self.frames.next());
            let frame = loop {
                tokio::select! {
                    biased;
                    frame = &mut next => break frame?,
                    () = &mut tick => freezes += tick.deadline().elapsed(),
                }
                tick.as_mut().reset(Instant::now() + TICK);
                let stalled = stall.tick(peer.traffic.bytes_read());
                if stalled >= service.limits.patience {
                    return Err(Status::deadline_exceeded("an upload has stalled"));
                }
                if stalled >= YIELD_TIME && upload.is_ok() && service.memory().is_wanted() {
                    *upload = Err(Error::Busy { waited: stalled });
                }
            };
            data = match frame {
                Some(RawClientFrame { call: None, data, .. }) if !data.is_empty() => data,
                _ => return Err(Status::invalid_argument("a call's data has ended early")),
            };
        }
    }
}

/// An upper bound on the memory needed to decode a large `head`. Two bytes can encode a whole nested message, so each
/// byte that could be a length-delimited tag (wire type 2) counts as one.
fn decoded_bytes(head: &[u8]) -> u64 {
    if head.len() < LARGE_HEAD_BYTES {
        return 0;
    }
    head.iter().map(|byte| if byte & 7 == 2 { 512 } else { 16 }).sum()
}
