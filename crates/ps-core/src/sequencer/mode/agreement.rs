//! Checks that the workers of a sync step send the same learning rate, momentum and weight decay.

use std::collections::{BTreeSet, HashMap};

use super::{Candidate, ModeView, Rejection};
use crate::base::{Error, Result, WorkerId};
use crate::optimizer::Rates;
use crate::table::TableId;
use crate::validate::Update;

/// The learning rate, momentum and weight decay that workers have sent for the open step.
#[derive(Debug, Default)]
pub(crate) struct Agreement {
    /// For each table, its rates and the latest worker that sent them.
    rates: HashMap<TableId, (Rates, WorkerId)>,
    /// A disagreement, and the members who have yet to be told of it.
    conflict: Option<(Error, BTreeSet<WorkerId>)>,
}

impl Agreement {
    pub(super) fn clear(&mut self) {
        self.rates.clear();
        self.conflict = None;
    }

    /// Fails if a push's rates differ from those of a held push. Every worker's push for this step then fails once, so
    /// that all learn of the conflict.
    pub(super) fn check(
        &mut self,
        view: &ModeView<'_>,
        push: Candidate<'_>,
    ) -> Result<(), Rejection> {
        let worker = &push.caller.worker;
        if let Some((error, untold)) = &mut self.conflict
            && untold.remove(worker)
        {
            return Err(error.clone().into());
        }
        for update in &push.body.updates {
            if let Err(error) = self.compare(view, worker, update) {
                let untold = view.missing_workers(|member| member != worker).cloned().collect();
                self.conflict = Some((error.clone(), untold));
                return Err(Rejection::Step(error));
            }
        }
        Ok(())
    }

    fn compare(
        &mut self,
        view: &ModeView<'_>,
        worker: &WorkerId,
        Update { gradient, rates, .. }: &Update,
    ) -> Result<()> {
        let Some(optimizer) = gradient.table.optimizer() else { return Ok(()) };
        let ours = rates.or(optimizer.rates());
        let earlier = self.rates.insert(gradient.table.id(), (ours, worker.clone()));
        let Some((theirs, other)) =
            earlier.filter(|(theirs, other)| *theirs != ours && view.has_pushed(other))
        else {
            return Ok(());
        };
        let names = ["learning rate", "momentum", "weight decay"];
        let mut pairs = names.into_iter().zip(theirs.values().into_iter().zip(ours.values()));
        pairs.find(|(_, (theirs, ours))| theirs != ours).map_or(Ok(()), |(name, (theirs, ours))| {
            let problem = format!(
                "in step {}, worker {other:?} sent the {name} {theirs:?} and worker {worker:?} sent {ours:?}; nothing was \
                 applied, so bring their schedules to the same step",
                view.step
            );
            Err(Error::invalid(problem).in_table(gradient.table.name()))
        })
    }
}
