//! Answers the calls of replicas. None of them waits for credit or memory, which the answers that they release may hold.

use ps_core::advanced::{Fetch, Replicate, Shipment};
use ps_core::{Error, Reply, Response, Result, ServerRole};

use super::copies::expired;
use super::node::Node;
use crate::engine::Engine;
use crate::flow::{ReplyHandle, warn};

impl Node {
    pub(super) fn serve_replica(&self, call: Replicate, reply: Reply) {
        let engine = self.engine();
        let shipped = |shipment: Shipment| Response::Shipped(shipment.into());
        let result = match (self.check_followable(&engine, &call), call) {
            (Err(error), _) => Err(error),
            (Ok(()), Replicate::Fetch(fetch)) => return fetch_from(&engine, fetch, reply),
            (Ok(()), Replicate::Confirm(confirm)) => {
                let caught_up = engine.with_feed(|feed, now| feed.confirm(now, confirm));
                let add = |standby| {
                    engine.with_sequencer(|sequencer, _| sequencer.add_standby(standby))?
                };
                caught_up.map_or(Ok(()), add).map(|()| Response::Done)
            }
            (Ok(()), Replicate::Leave { replica, session, seen }) => {
                let counts = engine.with_feed(|feed, _| feed.leave(replica, session, seen));
                // Under an arbiter, the standby must first leave the stored roles.
                if counts && self.arbiter().is_none() {
                    warn("a standby has stopped, so this server goes on without it");
                    drop(
                        engine.with_sequencer(|sequencer, _| sequencer.remove_standbys(&[replica])),
                    );
                }
                Ok(Response::Done)
            }
            (Ok(()), Replicate::Describe) => engine
                .with_sequencer(|sequencer, _| shipped(Shipment::Holdings(sequencer.holdings()))),
            (Ok(()), Replicate::Copy { is_standby }) => {
                self.copies.offer(&engine, self.launcher.shared_folder(), is_standby).map(shipped)
            }
            (Ok(()), Replicate::Manifest { copy, with_key }) => self.copies.read(copy, |copy| {
                Ok(shipped(Shipment::Manifest(copy.map(|copy| copy.manifest(with_key)))))
            }),
            (Ok(()), Replicate::Piece { copy, file, offset }) => self.copies.read(copy, |copy| {
                Ok(shipped(Shipment::Piece(vec![copy.ok_or_else(expired)?.piece(&file, offset)?])))
            }),
            (Ok(()), Replicate::Fence { origin, term, successor }) => {
                self.take_fence(origin, term, successor).map(|()| Response::Done)
            }
        };
        reply(result)
    }

    /// A reader may follow any server that serves. A standby needs a primary that cannot forget it.
    fn check_followable(&self, engine: &Engine, call: &Replicate) -> Result<()> {
        engine.pipeline.health.stopped().cloned().map_or(Ok(()), Err)?;
        let is_open_to_readers = || {
            let state = self.state.lock();
            state.is_serving && state.role != ServerRole::Fenced
        };
        match call {
            Replicate::Fence { .. } => Ok(()),
            _ if !(self.beacon.leads() || (call.only_reads() && is_open_to_readers())) => {
                Err(self.not_primary())
            }
            _ if !call.only_reads() && self.launcher.lacks_journal() => {
                Err(Error::invalid("a primary with a folder needs its journal to have a standby"))
            }
            _ => Ok(()),
        }
    }
}

fn fetch_from(engine: &Engine, fetch: Fetch, reply: Reply) {
    let was_idle = engine.with_feed(|feed, now| {
        let was_idle = feed.is_idle();
        feed.fetch(now, fetch, ReplyHandle::own(reply, None));
        was_idle
    });
    if was_idle {
        // A server whose sequencer has failed ends the fetch as it stops.
        drop(engine.with_sequencer(|sequencer, _| sequencer.start_logging()));
    }
}
