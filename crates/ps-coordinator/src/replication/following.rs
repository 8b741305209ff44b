//! A replica's main thread, which applies its primary's records, and loads a copy whenever those do not continue its log.

use std::collections::VecDeque;
use std::iter;
use std::thread::{self, Scope};
use std::time::Duration;

use parking_lot::MutexGuard;
use ps_core::advanced::{
    CopyVerdict, EncodedRecord, Follower, LogBatch, Position, Replicate, Rules, Shipment,
};
use ps_core::{Error, Reply, Result, ServerRole, Tensor};

use super::link::{Link, unexpected};
use super::node::{Activity, Node, Peers, State, TICK};
use super::stream::Stream;
use crate::flow::warn;
use crate::storage::{Identity, IncomingCopy, PIECE_BYTES};

/// How long to wait before trying again, after a server could not be reached and after any other failure.
const RETRY_TIMES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];
/// How many pieces of a copy are on their way at one time, to keep a long link busy.
const PIECES_IN_FLIGHT: usize = 4;

/// One attempt to follow the primary, over one connection.
struct Attempt<'a> {
    node: &'a Node,
    number: u64,
    link: Link,
}

impl Node {
    pub(super) fn keep_following(&self) {
        let Peers { connect, .. } = self.peers.as_ref().expect("a replica has peers");
        let mut wait = Duration::ZERO;
        while self.pause(wait) {
            wait = RETRY_TIMES[1];
            let state = self.state.lock();
            let (task, fence) = (state.attempt.zip(state.primary.clone()), state.fence.clone());
            drop(state);
            if let Some((number, address)) = task {
                let outcome = connect(address.clone())
                    .and_then(|link| Attempt { node: self, number, link: Link(link) }.run());
                // Closing a connection may take a while, so the lock is released first.
                let link = self.state.lock().link.take();
                drop(link);
                let mut state = self.state.lock();
                match outcome {
                    Err(error) if state.attempt == Some(number) => {
                        let is_away =
                            matches!(error, Error::Unreachable { .. } | Error::NotPrimary { .. });
                        wait = RETRY_TIMES[usize::from(!is_away)];
                        let error = self.explain(&state, error);
                        state.fail(format_args!("cannot follow {address}"), error);
                    }
                    _ => wait = Duration::ZERO,
                }
            } else if let Some((address, call)) = fence {
                let sent = connect(address.clone())
                    .and_then(|link| Link(link).start(call).finish_within(wait));
                if !matches!(sent, Err(Error::Unreachable { .. } | Error::Unknown { .. })) {
                    if let Err(error) = sent {
                        warn(format_args!("cannot fence {address}, so stop that server: {error}"));
                    }
                    self.state.lock().fence = None;
                    self.has_changed.notify_all();
                }
            }
        }
    }

    /// Names the cause if this server follows itself, or a server that follows it.
    fn explain(&self, state: &State, error: Error) -> Error {
        let Error::NotPrimary { primary: primary @ Some(_) } = &error else { return error };
        if *primary != state.follower.me.address {
            return error;
        }
        Error::system("find a primary")(match self.arbiter() {
            Some(_) => "the last one is gone",
            None => "that server follows this one; start the server that led last without --follow",
        })
    }
}

impl Attempt<'_> {
    /// Follows until the attempt is no longer wanted.
    fn run(&self) -> Result<()> {
        let (node, engine) = (self.node, self.node.engine());
        let (end, lacks_key) = engine
            .with_sequencer(|sequencer, _| (sequencer.log_end(), sequencer.lacks_group_key()))?;
        let mut state = node.state.lock();
        state.link = Some(self.link.clone()).filter(|_| state.attempt == Some(self.number));
        let must_copy = end.lineage.is_empty()
            || state.role == ServerRole::Fenced
            || (lacks_key && state.follower.is_standby());
        // No log passes through the position of a run that has not begun.
        let nowhere = Position { epoch: engine.config.epoch, log_len: 0 };
        drop((state, engine));
        thread::scope(|scope| {
            let start = if must_copy { nowhere } else { end.position };
            let mut stream = Stream::start(scope, node, &self.link, start)?;
            loop {
                while let Some(batch) = stream.next(|| self.is_wanted())? {
                    if batch.rules != node.engine().config.rules() {
                        break;
                    }
                    self.apply(&batch)?;
                }
                drop(stream);
                if !self.is_wanted() {
                    return Ok(());
                }
                stream = self.copy(scope)?;
            }
        })
    }

    fn is_wanted(&self) -> bool {
        self.node.state.lock().attempt == Some(self.number)
    }

    /// Keeps the role from changing, or fails if it has changed.
    fn lock_history(&self) -> Result<MutexGuard<'_, ()>> {
        let history = self.node.history.lock();
        self.node.engine().pipeline.health.stopped().cloned().map_or(Ok(()), Err)?;
        if self.is_wanted() { Ok(history) } else { Err(unexpected()) }
    }

    fn ask(&self, call: Replicate) -> Result<Shipment> {
        self.link.start(call).wait(|| self.is_wanted())
    }

    fn apply(&self, batch: &LogBatch) -> Result<()> {
        let (_history, node) = (self.lock_history()?, self.node);
        let engine = node.engine();
        let position = engine.with_sequencer(|sequencer, _| sequencer.log_end().position)?;
        let Some(known) = Follower::overlap(batch, position)? else { return Ok(()) };
        engine.memory.check_tables()?;
        self.remember(batch.rules)?;
        for bytes in &batch.records[known..] {
            let (record, encoded) = EncodedRecord::decode(bytes.clone())?;
            let waiter = engine.room_to_follow(encoded.size(), Box::new(drop))?;
            let applied = engine
                .with_sequencer(|sequencer, _| sequencer.follow_record(record, encoded, waiter))?;
            applied.inspect_err(|error| {
                let cause = format!("it cannot apply a record of its primary: {error}");
                engine.pipeline.health.fail(Error::Stopped { cause });
            })?;
            node.serve_due_reads();
        }
        let mut state = node.state.lock();
        let confirm = state.follower.advance(node.now(), batch);
        state.is_serving |= state.follower.is_vouched_for();
        state.activity = Activity::Following;
        drop(state);
        node.serve_due_reads();
        let Some(confirm) = confirm else { return Ok(()) };
        let link = self.link.clone();
        let once_durable: Reply =
            Box::new(move |outcome| drop(outcome.map(|_| link.start(confirm))));
        let waiter = engine.room_to_follow(0, once_durable)?;
        engine.with_sequencer(|sequencer, _| sequencer.flush(waiter))
    }

    /// Marks the folder as a replica's, with the primary's `rules`.
    fn remember(&self, rules: Rules) -> Result<()> {
        let known = self.node.state.lock().identity;
        let identity = Identity { rules: Some(rules), ..known };
        if identity != known {
            self.node.launcher.folder().map_or(Ok(()), |folder| identity.write(folder))?;
            self.node.state.lock().identity = identity;
        }
        Ok(())
    }

    /// Replaces the replica's state by a copy, and returns the stream of the records since.
    fn copy<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Result<Stream> {
        let (rules, loses_changes) = self.judge()?;
        let mut state = self.node.state.lock();
        state.follower.begin_copy();
        let is_standby = state.follower.is_standby();
        drop(state);
        if let Some(chosen) = self.node.launcher.chosen_rules.filter(|own| *own != rules) {
            return Err(Error::invalid(format!(
                "the primary is {rules}, and this server {chosen}; give both the same settings, or give the replica none"
            )));
        }
        let Shipment::Copy { number, from } = self.ask(Replicate::Copy { is_standby })? else {
            return Err(unexpected());
        };
        self.node.state.lock().activity = Activity::Copying;
        let stream = Stream::start(scope, self.node, &self.link, from)?;
        let manifest = loop {
            match self.ask(Replicate::Manifest { copy: number, with_key: is_standby })? {
                Shipment::Manifest(Some(manifest)) => break manifest,
                Shipment::Manifest(None) if self.is_wanted() => thread::sleep(TICK / 4),
                _ => return Err(unexpected()),
            }
        };
        let pieces = |file: &str, bytes| self.pieces(number, file.into(), bytes);
        let copy = IncomingCopy::receive(self.node.launcher.folder(), &manifest, pieces)?;
        self.node.launcher.check_copy(&copy, rules)?;
        let _history = self.lock_history()?;
        self.remember(rules)?;
        self.load(&copy, rules, loses_changes).inspect_err(|error| {
            let cause = format!("it cannot load a copy of its primary: {error}");
            self.node.engine().pipeline.health.fail(Error::Stopped { cause });
        })?;
        Ok(stream)
    }

    /// Fails unless the primary's state may replace the replica's. Returns the primary's rules, and whether changes are lost.
    fn judge(&self) -> Result<(Rules, bool)> {
        let Shipment::Holdings(theirs) = self.ask(Replicate::Describe)? else {
            return Err(unexpected());
        };
        let own = self.node.engine().with_sequencer(|sequencer, _| sequencer.holdings())?;
        let state = self.node.state.lock();
        let (verdict, successor) = (state.follower.judge(&own, &theirs), state.follower.me.clone());
        drop(state);
        match verdict {
            CopyVerdict::Copy { loses_changes } => Ok((theirs.rules, loses_changes)),
            CopyVerdict::Refuse { reason, fence } => {
                let origin = own.lineage.origin;
                let fence =
                    fence.map(|term| self.link.start(Replicate::Fence { origin, term, successor }));
                fence.map_or(Ok(()), |call| call.finish_within(RETRY_TIMES[1]))?;
                Err(Error::invalid(reason))
            }
        }
    }

    fn pieces(&self, copy: u64, file: String, bytes: u64) -> impl Iterator<Item = Result<Tensor>> {
        let (mut offsets, mut in_flight) =
            ((0..bytes).step_by(PIECE_BYTES as usize), VecDeque::new());
        iter::from_fn(move || {
            let ask =
                |offset| self.link.start(Replicate::Piece { copy, file: file.clone(), offset });
            let room = PIECES_IN_FLIGHT - in_flight.len();
            in_flight.extend(offsets.by_ref().take(room).map(ask));
            Some(match in_flight.pop_front()?.wait(|| self.is_wanted()) {
                Ok(Shipment::Piece(mut arrays)) if self.is_wanted() => {
                    arrays.pop().ok_or_else(unexpected)
                }
                other => Err(other.err().unwrap_or_else(unexpected)),
            })
        })
    }

    /// Starts an engine on `copy`. The old engine serves meanwhile, if both fit the memory limit.
    fn load(&self, copy: &IncomingCopy<'_>, rules: Rules, loses_changes: bool) -> Result<()> {
        let (node, launcher, old) = (self.node, &self.node.launcher, self.node.engine());
        if let Some(folder) = launcher.folder() {
            old.flush()?;
            old.pipeline.give_up_folder();
            folder.install_copy(loses_changes)?;
        }
        let used = old.with_sequencer(|sequencer, _| sequencer.memory_bytes())?;
        drop(old);
        // The indexes of the rows come on top of a copy's bytes.
        if used.saturating_add(copy.bytes + copy.bytes / 4) > launcher.memory_limit {
            node.state.lock().is_serving = false;
            node.replace_engine(
                launcher.start(launcher.empty(launcher.backends()?, Some(rules))?, |_| ())?,
            )?;
        }
        let loaded = match launcher.folder() {
            Some(_) => launcher.load(launcher.backends()?, Some(rules))?,
            None => launcher.load_copy(copy, rules)?,
        };
        let (log_len, engine) = (loaded.sequencer.log_len(), launcher.start(loaded, |_| ())?);
        let mut state = node.state.lock();
        state.follower.end_copy(log_len);
        let is_vouched_for = state.follower.is_vouched_for();
        state.is_serving &= is_vouched_for;
        drop(state);
        node.replace_engine(engine)?;
        let mut state = node.state.lock();
        state.is_serving = is_vouched_for;
        if state.role == ServerRole::Fenced {
            state.role = ServerRole::Standby;
        }
        Ok(())
    }
}
