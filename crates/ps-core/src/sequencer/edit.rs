//! Handles the requests that create, edit and manage tables.

use super::state::{Outcome, PendingCall};
use super::{Sequencer, Waiter};
use crate::base::{Error, PushId, Result, Version};
use crate::format::{ControlEvent, Effect};
use crate::memory::Reservation;
use crate::protocol::{Caller, Response, Rounds, TableAction};
use crate::shard::{ShardWork, TableMutation};
use crate::table::TableSpec;
use crate::validate::EditBody;

impl<W: Waiter> Sequencer<W> {
    pub(super) fn create_table(&mut self, call: PendingCall<W>, spec: TableSpec) {
        let created = self.with_outer_optimizer(spec).and_then(|spec| self.tables.create(spec));
        let decision = created.map(|(change, version)| {
            (ShardWork::mutate(Vec::from_iter(change), Vec::new()), Response::Version(version))
        });
        self.commit_for(call, decision);
    }

    /// Gives a table the outer optimizer of the server's rounds, if they have one.
    pub(super) fn with_outer_optimizer(&self, mut spec: TableSpec) -> Result<TableSpec> {
        let outer = self.mode.merge().and_then(|merge| merge.optimizer());
        if let Some((outer, own)) = outer.zip(spec.schema.optimizer) {
            if own != outer && own != Rounds::plain_optimizer() {
                let problem = format!(
                    "this server's rounds have their own outer {}; create the table with plain SGD at a rate of 1",
                    outer.name()
                );
                return Err(Error::invalid(problem).in_table(spec.name()));
            }
            spec.schema.optimizer = Some(outer);
        }
        Ok(spec)
    }

    pub(super) fn edit(
        &mut self,
        call: PendingCall<W>,
        id: Option<PushId>,
        body: Result<EditBody>,
    ) {
        self.apply_once(call, id, |this, caller| {
            let EditBody { table, operation, expected } = body?;
            this.check_editor(caller, true)?;
            expected.map_or(Ok(()), |version| {
                this.tables.check_version(&table, &version, &caller.worker, Some(0))
            })?;
            let reservation = this.tables.room_for_edit(&table, &operation)?;
            let (change, version) = this.tables.edit(table, operation);
            Ok((change, reservation, version))
        });
    }

    pub(super) fn manage(&mut self, call: PendingCall<W>, id: Option<PushId>, action: TableAction) {
        self.apply_once(call, id, |this, caller| {
            this.check_editor(caller, !matches!(action, TableAction::Snapshot(_)))?;
            let (change, reservation) = this.tables.manage(action, this.step)?;
            Ok((change, reservation, Version::in_epoch(this.tables.epoch, this.step.0)))
        });
        self.withdraw_outdated();
    }

    /// Applies a request at most once: a resend gets the original answer, and a new request is decided by `admit`.
    fn apply_once(
        &mut self,
        call: PendingCall<W>,
        id: Option<PushId>,
        admit: impl FnOnce(&mut Self, &Caller) -> Result<(TableMutation, Reservation, Version)>,
    ) {
        match self.dedup.look_up(&call.caller, id) {
            Ok(None) => {}
            Ok(Some(outcome)) => return self.repeat(call, outcome, Vec::new()),
            Err(error) => return self.reply(call, Err(error)),
        }
        let decision = admit(self, &call.caller);
        self.dedup.record(&call.caller, id, || match &decision {
            Ok((.., version)) => Outcome::Done(Effect::Edited(version.clone())),
            Err(error) => Outcome::Refused(error.clone()),
        });
        if let (Some(client), Some(id), Ok((.., version))) = (call.caller.client, id, &decision) {
            self.log_event(|_| ControlEvent::Edited { client, id, version: version.clone() });
        }
        let decision = decision.map(|(change, reservation, version)| {
            (ShardWork::mutate(vec![change], vec![reservation]), Response::Version(version))
        });
        self.commit_for(call, decision);
    }

    fn check_editor(&self, caller: &Caller, changes_the_model: bool) -> Result<()> {
        if changes_the_model && caller.client.is_some() && self.mode.merge().is_some() {
            return Err(Error::invalid(
                "in rounds a member changes the model only by its updates; connect as a guest to edit tables",
            ));
        }
        caller.client.map_or(Ok(()), |_| self.roster.check_member(caller))
    }

    /// Refuses the held requests for tables that have been dropped or replaced.
    fn withdraw_outdated(&mut self) {
        self.withdraw_pushes(|this, push| {
            push.body.tables().find_map(|table| this.tables.check_current(table).err())
        });
        self.withdraw_pulls(|this, pull| {
            pull.reads.iter().find_map(|read| this.tables.check_current(&read.table).err())
        });
    }
}
