//! Reads one version from the replicas of a group's servers.
//!
//! Each replica follows its own server, so no log orders them all. A read therefore asks each for its part, and compares the
//! parts' versions. If they differ it asks again, for a version that all will reach a moment later.

use std::time::Duration;

use super::courier::{Errand, all, misfit};
use super::flight::{Flight, MOST_ATTEMPTS};
use super::merge::{Gather, gather, merge_checkpoints, merge_stats};
use super::split::{Part, Split, is_held_at};
use crate::base::{Error, Place, Result};
use crate::protocol::{GroupCall, Request, Response, Role};

/// How long a read waits for a version that no replica has reached, since training may have stopped.
const GUESS_TIME: Duration = Duration::from_millis(100);

impl Flight {
    /// Runs a call on a group of which the server `replica`, at least, does not lead.
    pub(super) async fn run_on_replicas(mut self, replica: usize) -> Result<Response> {
        let (request, servers) = (self.kept.lock().whole.clone(), self.errand.courier.place.count);
        self.turn.end();
        match request {
            Request::Pull(_) | Request::OpenView { .. } => {
                drop(request);
                self.read_replicas().await
            }
            Request::Scan(scan) => self.scan_page(scan, false).await,
            Request::Stats | Request::Checkpoint | Request::CloseView(_) => {
                let mut followers = self.errand.ask_each(0..servers, &request).await?;
                match followers.remove(0) {
                    first @ Response::Stats(_) => merge_stats(first, followers),
                    first @ Response::Checkpointed(_) => merge_checkpoints(&first, followers),
                    done => Ok(done),
                }
            }
            // The replica's refusal names its primary.
            write => self.errand.send(replica, write, None).await,
        }
    }

    async fn read_replicas(&mut self) -> Result<Response> {
        let (links, place) = (&self.errand.courier.links, self.errand.courier.place);
        let (start, mut newest, mut lead, mut has_fresh_schemas) =
            (links.now(), Vec::new(), 0, false);
        while self.attempts < MOST_ATTEMPTS
            && (self.attempts == 0 || links.now() < self.errand.deadline)
        {
            self.attempts += 1;
            let mut request = self.kept.lock().whole.clone();
            let may_wait = aim(&mut request, &newest, lead);
            let split = self.schemas.split(&self.errand.caller, &request);
            let (parts, gathers) = match split {
                Ok(Split { first, reads, gathers, .. }) => {
                    ([first].into_iter().chain(reads).collect(), gathers)
                }
                Err(error) if has_fresh_schemas && !may_wait => return Err(error),
                // The first replica waits for the table, and then has the call tried again.
                Err(_) => (vec![Part { server: 0, request, schema: 0 }], Vec::new()),
            };
            let guess_end = if lead > 0 { links.now() + GUESS_TIME } else { Duration::MAX };
            let deadline = self.errand.deadline.min(guess_end);
            let mut parts =
                match read_each(&Errand { deadline, ..self.errand.clone() }, parts).await {
                    Ok(parts) => parts,
                    Err(Error::Behind { .. } | Error::FutureVersion { .. }) if lead > 0 => {
                        lead = 0;
                        continue;
                    }
                    Err(Error::TryAgain { .. }) => {
                        self.schemas.learn_all(self.errand.ask(0, Request::Stats, None).await?)?;
                        has_fresh_schemas = true;
                        continue;
                    }
                    Err(error) => return Err(error),
                };
            let spans = spans(&mut parts, &gathers, place)?;
            if spans.iter().all(|[oldest, newest]| oldest == newest) {
                return match parts.remove(0).1 {
                    first @ Response::Stats(_) => {
                        merge_stats(first, parts.into_iter().map(|(_, part)| part).collect())
                    }
                    first => gather(first, parts, gathers, self.kept.lock().take_spares(), place),
                };
            }
            lead = if newest.is_empty() { 0 } else { 2 * lead + 1 };
            newest = spans.into_iter().map(|[old, new]| (new, old < new)).collect();
        }
        let cause = "has not been at the same version as the others of its group".into();
        Err(Error::Behind { waited: links.now().saturating_sub(start), cause })
    }
}

/// Has each read of `request` wait for the `newest` version seen, and for `lead` more if its parts have differed. Returns
/// whether any read waits.
fn aim(request: &mut Request, newest: &[(u64, bool)], lead: u64) -> bool {
    let Request::Pull(pull) = request else { return false };
    for (read, &(count, has_differed)) in pull.reads.iter_mut().zip(newest) {
        let aim = count.saturating_add(if has_differed { lead } else { 0 });
        read.at_least = read.at_least.max(Some(aim));
    }
    pull.reads.iter().any(|read| read.at_least.is_some())
}

async fn read_each(errand: &Errand, parts: Vec<Part>) -> Result<Vec<(usize, Response)>> {
    let servers: Vec<_> = parts.iter().map(|part| part.server).collect();
    let ask = |Part { server, request, schema }| {
        errand.ask(server, request, Some(GroupCall { role: Role::Read, schema, home: None }))
    };
    Ok(servers.into_iter().zip(all(parts.into_iter().map(ask).collect()).await?).collect())
}

/// For each table that was read, the lowest and the highest version among its `parts`.
fn spans(
    parts: &mut [(usize, Response)],
    gathers: &[Gather],
    first: Place,
) -> Result<Vec<[u64; 2]>> {
    let widen = |span: &mut [u64; 2], count: u64| *span = [span[0].min(count), span[1].max(count)];
    if let [(_, Response::Stats(view)), ..] = parts {
        let (tables, mut spans) = (view.tables.clone(), vec![[u64::MAX, 0]; view.tables.len()]);
        for (server, part) in &*parts {
            let Response::Stats(part) = part else { return Err(misfit()) };
            for (index, (table, span)) in tables.iter().zip(&mut spans).enumerate() {
                let own = part.tables.get(index).filter(|own| own.name == table.name);
                if *server == 0 || is_held_at(table, Place { index: *server, ..first }) {
                    widen(span, own.map_or(u64::MAX, |own| own.version.count()));
                }
            }
        }
        return Ok(spans);
    }
    let mut spans = vec![[u64::MAX, 0]; gathers.len()];
    for (server, part) in parts {
        let asked =
            gathers.iter().zip(&mut spans).filter(|(one, _)| one.positions[*server].is_some());
        for ((_, span), weights) in asked.zip(part.weights_mut().ok_or_else(misfit)?) {
            widen(span, weights.version.count());
        }
    }
    Ok(spans)
}
