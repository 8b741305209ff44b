//! How tables are created and edited.

use std::sync::Arc;

use super::held::Asker;
use super::outcomes::Outcome;
use super::{Sequencer, Waiter};
use crate::engine::decision::Note;
use crate::engine::image::Effect;
use crate::engine::{Operation, Order, Table};
use crate::{Caller, PushId, Response, Result, TableSpec, Version};

impl<W: Waiter> Sequencer<W> {
    pub(super) fn create_table(&mut self, asker: Asker<W>, spec: TableSpec) {
        let created = self.with_outer_optimizer(spec).and_then(|spec| self.tables.create(spec));
        self.run_for(
            asker,
            created.map(|(change, version)| {
                (Order::new(change.into_iter().collect()), Response::Version(version))
            }),
        );
    }

    pub(super) fn edit(
        &mut self,
        asker: Asker<W>,
        id: Option<PushId>,
        body: Result<(Arc<Table>, Operation)>,
    ) {
        match self.outcomes.look_up(&asker.caller, id) {
            Ok(None) => {}
            Ok(Some(outcome)) => return self.repeat(asker, outcome, Vec::new()),
            Err(error) => return self.reply(asker, Err(error)),
        }
        let decision =
            body.and_then(|(table, operation)| self.admit_edit(&asker.caller, table, operation));
        self.outcomes.record(&asker.caller, id, || match &decision {
            Ok((_, version)) => Outcome::Done(Effect::Edited(version.clone())),
            Err(error) => Outcome::Refused(error.clone()),
        });
        if let (Some(client), Some(id), Ok((_, version))) = (asker.caller.client, id, &decision) {
            self.note(|_| Note::Edited { client, id, version: version.clone() });
        }
        self.run_for(asker, decision.map(|(order, version)| (order, Response::Version(version))));
    }

    fn admit_edit(
        &mut self,
        caller: &Caller,
        table: Arc<Table>,
        operation: Operation,
    ) -> Result<(Order<W>, Version)> {
        if caller.client.is_some() {
            self.check_writer(caller)?;
        }
        let new_bytes =
            if let Operation::Assign(values) = &operation { values.most_new_bytes() } else { 0 };
        let reservation = self.tables.reserve(new_bytes)?;
        let (change, version) = self.tables.edit(table, operation);
        let mut order = Order::new(vec![change]);
        order.reservations.push(reservation);
        Ok((order, version))
    }
}
