//! Reads answers from the current link, reconnects while calls are pending, and expires calls at their deadlines.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ps_core::{Error, Result};
use tokio::time::{sleep, sleep_until};
use tonic::Status;

use super::calls::PendingCalls;
use super::dial::{Dialler, Link, cause};
use super::history::{Continuity, History};
use crate::codec::Claim;
use crate::codec::answer::shows_no_leader;
use crate::codec::proto::ServerFrame;
use crate::local::Incoming;
use crate::transport::Traffic;

/// A link that receives no byte for this many seconds is considered broken.
const SILENT_SECONDS: u32 = 5;

/// The state that a [`Remote`](super::Remote) shares with its I/O thread.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) calls: PendingCalls,
    pub(super) history: Mutex<History>,
    pub(super) dialler: Arc<Dialler>,
}

/// The delay between attempts to connect: a quarter of the time `since` the outage began, from 10 ms to 1 s.
fn backoff(since: Instant) -> Duration {
    (since.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1))
}

/// Opens the first link, retrying until `wait` after `start`. A refusal of the credentials is not retried.
pub(super) async fn connect(dialler: &Dialler, start: Instant, wait: Duration) -> Result<Link> {
    loop {
        match dialler.dial().await {
            Err(Error::Unreachable { .. }) if start.elapsed() < wait => sleep(backoff(start)).await,
            outcome => return outcome,
        }
    }
}

/// Maintains the link and the timeouts until the future is dropped. Calls `is_ready` once `first` is in use.
pub(super) async fn run(shared: &Shared, first: Link, is_ready: impl FnOnce()) {
    tokio::join!(biased; maintain_link(shared, first), expire_calls(&shared.calls), async { is_ready() });
}

/// Runs beside reconnection, so that every call ends on time even while the server is unreachable.
async fn expire_calls(calls: &PendingCalls) {
    loop {
        match calls.expire() {
            Some(next_expiry) => tokio::select! {
                () = sleep_until(next_expiry.into()) => {}
                () = calls.has_earlier_deadline.notified() => {}
            },
            None => calls.has_earlier_deadline.notified().await,
        }
    }
}

async fn maintain_link(shared: &Shared, first: Link) {
    let Shared { calls, history, dialler } = shared;
    let (mut link, mut since) = (Some(first), Instant::now());
    loop {
        if let Some(Link { senders, answers: [answers, pulses], hello, address }) = link.take() {
            let traffic = senders.traffic.clone();
            let continuity = history.lock().observe_hello(&hello);
            match continuity {
                Continuity::SameRun => {}
                Continuity::Restarted if dialler.has_choice() => {
                    tracing::warn!("the server at {address} is the primary now")
                }
                Continuity::Restarted => {
                    tracing::warn!("the server at {address} has been restarted")
                }
                Continuity::LostState => tracing::warn!(
                    "the server at {address} has been restarted, and has lost changes"
                ),
            }
            calls.attach(senders, continuity == Continuity::LostState);
            let Err(status) = tokio::select! {
                broken = read_answers(shared, answers) => broken,
                broken = read_answers(shared, pulses) => broken,
                broken = wait_for_silence(&traffic) => broken,
                successor = dialler.watch_for_successor(&address, hello.term) => {
                    link = Some(successor);
                    Err(Status::unavailable("another server has taken over"))
                }
            };
            tracing::debug!("the link to {address} broke: {}", cause(&status));
            calls.detach(&format!("the link broke: {}", cause(&status)));
            since = Instant::now();
            if link.is_some() {
                continue;
            }
            sleep(backoff(since)).await;
        }
        while calls.is_empty() {
            calls.needs_link.notified().await;
        }
        let start = Instant::now();
        match dialler.dial().await {
            Ok(fresh) => link = Some(fresh),
            Err(Error::Unreachable { cause, .. }) => {
                calls.detach(&format!("connecting again failed: {cause}"));
                sleep_until((start + backoff(since)).into()).await;
            }
            Err(refusal) => {
                calls.refuse_unsent(&refusal);
                calls.give_up_all(&format!("then {refusal}"));
            }
        }
    }
}

/// Fails once the link has been silent for [`SILENT_SECONDS`]. Counts sleeps instead of reading a clock, so that a
/// freeze of this process is not mistaken for the server's silence.
async fn wait_for_silence(traffic: &Traffic) -> Result<Infallible, Status> {
    let mut silent = 0;
    while silent < SILENT_SECONDS {
        let before = traffic.bytes_read();
        sleep(Duration::from_secs(1)).await;
        silent = if traffic.bytes_read() == before { silent + 1 } else { 0 };
    }
    Err(Status::unavailable(format!("the server sent nothing for {SILENT_SECONDS} s")))
}

/// Passes one stream's answers to their calls, until the stream breaks.
async fn read_answers(
    Shared { calls, history, dialler }: &Shared,
    mut frames: Incoming<ServerFrame>,
) -> Result<Infallible, Status> {
    let malformed = || Status::internal("the server's frames are malformed");
    let mut next =
        async || frames.next().await?.ok_or_else(|| Status::unavailable("the server closed it"));
    loop {
        let (mut head, mut data) = match next().await? {
            ServerFrame { answer: Some(head), data, .. } => (head, data),
            pulse if pulse.data.is_empty() => continue,
            _ => return Err(malformed()),
        };
        history.lock().observe_change(head.change);
        dialler.observe_term(head.term);
        if shows_no_leader(&head) && dialler.has_choice() {
            // The call stays pending, and goes to the next server that leads.
            return Err(Status::unavailable("the server no longer leads"));
        }
        let claim = Claim::new(&head.arrays).map_err(|_| malformed())?;
        let mut left = claim.bytes;
        calls.begin_answer(&mut head, claim);
        loop {
            left = left.checked_sub(data.len() as u64).ok_or_else(malformed)?;
            calls.continue_answer(head.id, &std::mem::take(&mut data));
            if left == 0 {
                break;
            }
            data = next().await?.data;
        }
        calls.end_answer(head);
    }
}
