//! Keeps one link up for as long as there are calls, and reads their answers.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use ps_core::{Error, Result};
use tokio::time::{sleep, sleep_until};
use tonic::Status;

use super::calls::Calls;
use super::dial::{Dialler, Link, cause};
use crate::wire::answer;
use crate::wire::framing::Frames;
use crate::wire::payload::Claim;
use crate::wire::proto::ServerFrame;

/// The pause after a failed try is a quarter of the time since the trouble began, within this range.
fn pause(since: Instant) -> Duration {
    (since.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1))
}

/// Tries until `wait` after `start`, unless the token is refused.
pub(super) async fn connect(dialler: &Dialler, start: Instant, wait: Duration) -> Result<Link> {
    loop {
        match dialler.dial().await {
            Err(Error::Unreachable { .. }) if start.elapsed() < wait => sleep(pause(start)).await,
            outcome => return outcome,
        }
    }
}

/// It never ends.
pub(super) async fn run(calls: &Calls, dialler: &Dialler, first: Option<Link>) {
    tokio::join!(keep_linked(calls, dialler, first), keep_time(calls));
}

async fn keep_time(calls: &Calls) {
    loop {
        match calls.expire() {
            Some(alarm) => tokio::select! {
                () = sleep_until(alarm.into()) => {}
                () = calls.has_earlier_deadline.notified() => {}
            },
            None => calls.has_earlier_deadline.notified().await,
        }
    }
}

async fn keep_linked(calls: &Calls, dialler: &Dialler, mut link: Option<Link>) {
    let mut since = Instant::now();
    loop {
        if let Some(Link { sender, mut answers }) = link.take() {
            calls.attach(sender);
            let Err(status) = read_answers(calls, &mut answers).await;
            tracing::debug!("the link to {} broke: {}", dialler.address(), cause(&status));
            calls.detach(&format!("the link broke: {}", cause(&status)));
            since = Instant::now();
            sleep(pause(since)).await;
        }
        while calls.is_empty() {
            calls.needs_link.notified().await;
        }
        match dialler.dial().await {
            Ok(fresh) => link = Some(fresh),
            Err(Error::Unreachable { cause, .. }) => {
                calls.detach(&format!("connecting again failed: {cause}"));
                sleep(pause(since)).await;
            }
            Err(refusal) => {
                calls.refuse_unsent(&refusal);
                calls.give_up_all(&format!("then {refusal}"));
            }
        }
    }
}

async fn read_answers(
    calls: &Calls,
    frames: &mut Frames<ServerFrame>,
) -> Result<Infallible, Status> {
    let malformed = || Status::internal("the server's frames are malformed");
    let mut next =
        async || frames.next().await?.ok_or_else(|| Status::unavailable("the server closed it"));
    loop {
        let ServerFrame { answer: Some(head), mut data, .. } = next().await? else {
            return Err(malformed());
        };
        let (claim, spares) =
            (Claim::new(&head.arrays).map_err(|_| malformed())?, calls.take_spares(head.id));
        let mut left = claim.bytes;
        let reads = answer::weights(&head);
        let mut spares: HashMap<_, _> =
            reads.iter().map(|weights| weights.values as usize).zip(spares).collect();
        let mut arrays = claim.allocate(|index, _, _| spares.remove(&index).flatten());
        loop {
            left = left.checked_sub(data.len() as u64).ok_or_else(malformed)?;
            arrays.fill(&std::mem::take(&mut data));
            if left == 0 {
                break;
            }
            data = next().await?.data;
        }
        calls.answer(head.id, answer::decode(head, &mut arrays));
    }
}
