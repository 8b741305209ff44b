//! The workers of a sync step must send the same rates, since a step can have only one of each.

use std::collections::{BTreeSet, HashMap};
use std::mem;

use crate::base::{Error, Result, Step, WorkerId};
use crate::optimizer::Rates;
use crate::sequencer::state::Slot;
use crate::sequencer::{Sequencer, Waiter};
use crate::table::TableId;
use crate::validate::{PushBody, Update};

/// What is known of the open step's rates.
#[derive(Debug, Default)]
pub(crate) struct Agreement {
    step: Step,
    /// For each table its rates, and the latest worker who sent them.
    rates: HashMap<TableId, (Rates, WorkerId)>,
    /// A disagreement, and the members who have yet to be told of it.
    conflict: Option<(Error, BTreeSet<WorkerId>)>,
}

impl<W: Waiter> Sequencer<W> {
    /// Fails if a push's rates differ from those of a held one. Then every push of this step fails once.
    pub(crate) fn check_agreement(&mut self, worker: &WorkerId, body: &PushBody) -> Result<()> {
        if mem::replace(&mut self.agreement.step, self.step) != self.step {
            self.agreement.rates.clear();
            self.agreement.conflict = None;
        }
        if let Some((error, untold)) = &mut self.agreement.conflict
            && untold.remove(worker)
        {
            return Err(error.clone());
        }
        let Err(error) = body.updates.iter().try_for_each(|update| self.compare(worker, update))
        else {
            return Ok(());
        };
        let untold = self.owing().filter(|member| *member != worker).cloned().collect();
        self.agreement.conflict = Some((error.clone(), untold));
        for push in mem::take(&mut self.held.pushes).into_values() {
            self.refuse_push(push.call, push.label, error.clone());
        }
        Err(error)
    }

    fn compare(
        &mut self,
        worker: &WorkerId,
        Update { gradient, rates, .. }: &Update,
    ) -> Result<()> {
        let Some(optimizer) = gradient.table.optimizer() else { return Ok(()) };
        let ours = rates.or(optimizer.rates());
        let earlier = self.agreement.rates.insert(gradient.table.id(), (ours, worker.clone()));
        let Some((theirs, other)) = earlier.filter(|(theirs, other)| {
            *theirs != ours && self.held.pushes.contains_key(&Slot::Worker(other.clone()))
        }) else {
            return Ok(());
        };
        let names = ["learning rate", "momentum", "weight decay"];
        let mut pairs = names.into_iter().zip(theirs.values().into_iter().zip(ours.values()));
        pairs.find(|(_, (theirs, ours))| theirs != ours).map_or(Ok(()), |(name, (theirs, ours))| {
            let problem = format!(
                "in step {}, worker {other:?} sent the {name} {theirs:?} and worker {worker:?} sent {ours:?}; nothing was \
                 applied, so bring their schedules to the same step",
                self.step
            );
            Err(Error::invalid(problem).in_table(gradient.table.name()))
        })
    }
}
