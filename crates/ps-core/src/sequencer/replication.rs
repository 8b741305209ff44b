//! Has the sequencer follow another server's log, take over from that server, and record who leads and who stands by.

use std::sync::Arc;
use std::time::Duration;

use super::{Sequencer, Waiter};
use crate::base::{Error, MAX_STANDBYS, Position, Result, TableName, at_most};
use crate::format::{ControlEvent, EncodedRecord, LogRecord};
use crate::protocol::{GroupKey, Holdings, Lineage, LogEnd, Response, ServerId, ServerInfo};
use crate::shard::ShardWork;

impl<W: Waiter> Sequencer<W> {
    /// Has all work from now on carry its log record and the log's end, starting with an empty one.
    pub fn start_logging(&mut self) {
        self.config.is_logged = true;
        self.commit(ShardWork::empty());
    }

    /// Applies the primary's next record on a sequencer that has been [restored](Self::restore) and not resumed. `waiter` is
    /// answered once the record is durable here. After an error, the sequencer's state cannot be trusted.
    pub fn follow_record(
        &mut self,
        record: LogRecord,
        encoded: EncodedRecord,
        waiter: W,
    ) -> Result<()> {
        assert!(!self.leads, "a server that leads follows no log");
        let mut work = self.apply_record(record.clone(), encoded.values())?;
        work.received = Some((record, encoded).into());
        work.answer(waiter, Ok(Response::Done), Vec::new());
        self.emit(work);
        self.withdraw_pulls(|this, pull| {
            pull.reads.iter().find_map(|read| this.tables.check_current(&read.table).err())
        });
        self.advance();
        Ok(())
    }

    /// Answers `waiter` once all that has been committed so far is durable.
    pub fn flush(&mut self, waiter: W) {
        let mut work = ShardWork::empty();
        work.answer(waiter, Ok(Response::Done), Vec::new());
        self.commit(work);
    }

    /// Like [`resume`](Self::resume), as the server `me` in `term`. A new term starts with no standbys.
    pub fn lead(&mut self, now: Duration, me: ServerId, term: u64, is_forced: bool) {
        self.change_lineage(|lineage| {
            if term > lineage.term {
                lineage.forced_term = if is_forced { term } else { lineage.forced_term };
                (lineage.term, lineage.standbys) = (term, Vec::new());
            }
            lineage.leader = Some(me);
        });
        self.resume(now);
    }

    /// Stops deciding, and refuses the held calls with `error`. The sequencer's state may now differ from its log's, so
    /// it cannot follow another server.
    pub fn step_down(&mut self, error: &Error) {
        self.withdraw(|_| Some(error.clone()));
        self.commit_events();
        self.leads = false;
    }

    /// Has every answer from now on wait for `server`.
    pub fn add_standby(&mut self, server: ServerInfo) -> Result<()> {
        let others = self.lineage.standbys.iter().filter(|other| other.id != server.id);
        at_most("standbys", others.count() + 1, MAX_STANDBYS)?;
        self.change_standbys(|standbys| {
            match standbys.iter_mut().find(|one| one.id == server.id) {
                Some(known) => *known = server,
                None => standbys.push(server),
            }
        });
        Ok(())
    }

    /// Stops waiting for `servers`. Requires that none of them has been promoted, or will be before it is added again.
    pub fn remove_standbys(&mut self, servers: &[ServerId]) {
        self.change_standbys(|standbys| standbys.retain(|one| !servers.contains(&one.id)));
    }

    /// The end of the log, including what is not durable yet.
    pub fn log_end(&self) -> LogEnd {
        LogEnd {
            position: Position { epoch: self.tables.epoch, log_len: self.log.decided },
            step: self.step,
            lineage: self.lineage.clone(),
            leads: self.leads,
        }
    }

    /// What the server holds.
    pub fn holdings(&self) -> Holdings {
        let (lineage, changes) = ((*self.lineage).clone(), self.log.changes.clone());
        Holdings { lineage, changes, rules: self.config.rules() }
    }

    /// Whether the server is part of a group whose key it lacks, as a read replica does.
    pub fn lacks_group_key(&self) -> bool {
        self.group.key == Some(GroupKey::default())
    }

    /// How often the table of this name has changed, if there is one.
    pub fn version_of(&self, table: &TableName) -> Option<u64> {
        self.tables.named(table).ok().map(|table| self.tables.version(&table).count())
    }

    fn change_standbys(&mut self, change: impl FnOnce(&mut Vec<ServerInfo>)) {
        if self.leads {
            self.change_lineage(|lineage| {
                change(&mut lineage.standbys);
                // A client that has seen a term above 0 cannot mistake a new, empty server for the primary.
                lineage.term = lineage.term.max((!lineage.standbys.is_empty()).into());
            });
            self.commit_events();
        }
    }

    fn change_lineage(&mut self, change: impl FnOnce(&mut Lineage)) {
        let mut lineage = (*self.lineage).clone();
        change(&mut lineage);
        if lineage != *self.lineage {
            self.log_event(|_| ControlEvent::Led(lineage.clone()));
            self.lineage = Arc::new(lineage);
        }
    }
}
