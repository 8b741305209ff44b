//! Tracks a job's tasks: which are open, which are leased to which worker, and which are done.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use crate::base::{Error, Result, Task, WorkerId};
use crate::format::{JobEnd, StoredJob, are_plausible, ensure};
use crate::protocol::{Assignment, JobSpec};

/// Every task of the current stage is in exactly one place: not yet drawn, `stored.open`, `leased` or done.
#[derive(Debug)]
pub(crate) struct Ledger {
    /// What survives a restart, except that `open` lacks the leased tasks. A stage's review has the index `tasks`.
    pub(crate) stored: StoredJob,
    /// In sync mode, the number of tasks in a step. Only the tasks of the open step are drawn.
    step_width: Option<usize>,
    done: u64,
    /// The tasks that each worker holds. No set is empty.
    leased: BTreeMap<WorkerId, BTreeSet<u64>>,
    /// Whether no worker has attached since the server was restarted.
    is_restored: bool,
}

impl Ledger {
    pub(crate) fn new(number: u64, spec: JobSpec, step_width: Option<usize>) -> Self {
        let JobSpec { terms, tasks, stages, state } = spec;
        let stored = StoredJob { number, terms, state, stages, tasks, ..StoredJob::default() };
        let mut ledger = Self { is_restored: false, ..Self::from_stored(stored, step_width) };
        ledger.open_step();
        ledger
    }

    /// Rebuilds a ledger from stored state. No task is leased, and the next step is not open yet.
    pub(crate) fn restore(stored: StoredJob, step_width: Option<usize>) -> Result<Self> {
        let has_order = stored.drawn <= stored.tasks
            && stored.open.last().is_none_or(|&last| last < stored.drawn);
        ensure(has_order && are_plausible(&[stored.number, stored.stage]), "such a job")?;
        Ok(Self::from_stored(stored, step_width))
    }

    fn from_stored(stored: StoredJob, step_width: Option<usize>) -> Self {
        let done = stored.drawn - stored.open.len() as u64;
        Self { stored, step_width, done, leased: BTreeMap::new(), is_restored: true }
    }

    pub(crate) fn to_stored(&self) -> StoredJob {
        let mut stored = self.stored.clone();
        stored.open.extend(self.leased.values().flatten());
        stored.open.retain(|&index| index < stored.tasks);
        stored
    }

    /// Marks `task` as done because an earlier run of the server applied it.
    pub(crate) fn replay(&mut self, task: Task) -> Result<()> {
        ensure(self.is_plausible_task(task), "a task that its job does not have")?;
        ensure(!self.has_done(task), "a task twice")?;
        self.mark_done(task);
        Ok(())
    }

    /// Whether `task` belongs to the current stage, and is not implausibly far ahead of the finished tasks.
    fn is_plausible_task(&self, task: Task) -> bool {
        /// More tasks than all workers together can hold.
        const MOST_OPEN: u64 = 1 << 22;
        task.stage == self.stored.stage
            && task.index < self.stored.tasks
            && task.index.saturating_sub(self.done) < MOST_OPEN
    }

    /// Whether `task` is done. Requires that no task is leased to a worker.
    fn has_done(&self, task: Task) -> bool {
        let StoredJob { stage, drawn, open, .. } = &self.stored;
        task.stage < *stage
            || (task.stage == *stage && task.index < *drawn && !open.contains(&task.index))
    }

    /// Marks `task` as done. Requires that it passes [`is_plausible_task`](Self::is_plausible_task) and is not leased.
    fn mark_done(&mut self, task: Task) {
        self.stored.open.extend(self.stored.drawn..=task.index);
        self.stored.open.remove(&task.index);
        self.stored.drawn = self.stored.drawn.max(task.index + 1);
        self.done += 1;
    }

    /// Lets the first worker to attach after a restart resume a stopped job, or change the number of stages, which also
    /// overrules a review that ended the job. Returns whether this worker is the first.
    pub(crate) fn resume_after_restart(&mut self, spec: &JobSpec) -> bool {
        if self.is_restored {
            let has_other_stages =
                mem::replace(&mut self.stored.stages, spec.stages) != spec.stages;
            let end = self
                .stored
                .end
                .take_if(|end| has_other_stages || matches!(end, JobEnd::Stopped { .. }));
            if matches!(end, Some(JobEnd::Finished)) {
                self.stored.open.clear();
                self.next_stage(self.stored.state.clone(), Some(spec.tasks));
            }
        }
        mem::take(&mut self.is_restored)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.stored.end.is_none() && self.stored.stage < self.stored.stages
    }

    /// Fails if a worker has stopped the job.
    pub(crate) fn check_not_stopped(&self) -> Result<()> {
        match self.stored.end.clone() {
            Some(JobEnd::Stopped { worker, cause }) => Err(Error::JobStopped { worker, cause }),
            Some(JobEnd::Finished) | None => Ok(()),
        }
    }

    /// Whether a lease request would get a task, or learn that the job has ended.
    pub(crate) fn can_answer_lease(&self) -> bool {
        !self.is_running()
            || !self.stored.open.is_empty()
            || (self.step_width.is_none() && self.stored.drawn < self.stored.tasks)
    }

    /// Leases the lowest open task to `worker`, or tells it that the job is over.
    pub(crate) fn grant(&mut self, worker: &WorkerId) -> Result<Assignment> {
        if !self.is_running() {
            self.check_not_stopped()?;
            return Ok(Assignment::Finished { state: self.stored.state.clone() });
        }
        self.draw(1);
        let index = self.stored.open.pop_first().expect("asked only when there is news");
        self.leased.entry(worker.clone()).or_default().insert(index);
        Ok(self.assignment(index))
    }

    pub(crate) fn is_busy(&self, worker: &WorkerId) -> bool {
        self.leased.contains_key(worker)
    }

    /// A task that is leased to `worker` but missing from `holding`, because the grant never reached the worker.
    pub(crate) fn lost_grant(&self, worker: &WorkerId, holding: &[Task]) -> Option<Assignment> {
        let lost =
            self.leased.get(worker)?.iter().find(|&&index| !holding.contains(&self.task(index)))?;
        Some(self.assignment(*lost))
    }

    /// Fails unless `worker` holds `task`, and `review` matches whether the task is the stage's review.
    pub(crate) fn check_held(&self, worker: &WorkerId, task: Task, review: bool) -> Result<()> {
        self.check_not_stopped()?;
        let holds = self.leased.get(worker).is_some_and(|held| held.contains(&task.index));
        if holds && task.stage == self.stored.stage && review == (task.index == self.stored.tasks) {
            return Ok(());
        }
        Err(Error::TaskNotHeld { worker: worker.clone(), task })
    }

    /// Marks a held task as done.
    pub(crate) fn complete(&mut self, worker: &WorkerId, task: Task) {
        assert!(self.take_back(worker, task), "a task is applied only while it is held");
        self.done += 1;
    }

    /// The length of the run that starts with the leased task `first` and continues through open tasks.
    pub(crate) fn run_from(&self, first: Task) -> u64 {
        let taken =
            (first.index + 1..self.stored.drawn).find(|index| !self.stored.open.contains(index));
        taken.unwrap_or(self.stored.tasks) - first.index
    }

    /// Marks the first `tasks` tasks of the [run from](Self::run_from) `first` as done.
    pub(crate) fn complete_run(&mut self, worker: &WorkerId, first: Task, tasks: u64) {
        self.complete(worker, first);
        (1..tasks).for_each(|later| self.mark_done(self.task(first.index + later)));
        self.open_step();
    }

    /// Makes `task` available to other workers, if `worker` holds it.
    pub(crate) fn release(&mut self, worker: &WorkerId, task: Task) {
        if self.take_back(worker, task) {
            self.stored.open.insert(task.index);
        }
    }

    pub(crate) fn release_all(&mut self, worker: &WorkerId) {
        self.stored.open.extend(self.leased.remove(worker).unwrap_or_default());
    }

    /// Opens what follows an applied step: the next step's tasks, or the review after the last.
    pub(crate) fn open_step(&mut self) {
        if self.done == self.stored.tasks {
            self.stored.open.insert(self.stored.tasks);
        } else if let Some(width) = self.step_width {
            // A quorum has closed the step without the tasks that are still leased, so their pushes would be late.
            self.stored.open.extend(mem::take(&mut self.leased).into_values().flatten());
            self.draw(width);
        }
    }

    /// Completes the review, which is the only leased task. Starts a stage of `tasks` tasks, or ends the job if that is
    /// `None`.
    pub(crate) fn next_stage(&mut self, state: Arc<[u8]>, tasks: Option<u64>) {
        self.stored.state = state;
        let Some(tasks) = tasks else { return self.end(JobEnd::Finished) };
        self.leased.clear();
        self.stored.stage += 1;
        (self.stored.tasks, self.stored.drawn, self.done) = (tasks, 0, 0);
        self.open_step();
    }

    pub(crate) fn end(&mut self, end: JobEnd) {
        self.stored.open.extend(mem::take(&mut self.leased).into_values().flatten());
        self.stored.end = Some(end);
    }

    /// How many open tasks are not leased.
    pub(crate) fn unleased(&self) -> usize {
        self.stored.open.len()
    }

    /// How many tasks have been opened and are not done.
    pub(crate) fn outstanding(&self) -> u64 {
        self.stored.drawn - self.done
    }

    pub(crate) fn leases(&self) -> impl Iterator<Item = (&WorkerId, Task)> {
        self.leased.iter().flat_map(move |(worker, held)| {
            held.iter().map(move |&index| (worker, self.task(index)))
        })
    }

    /// Draws new tasks until `count` are open or none is left.
    fn draw(&mut self, count: usize) {
        while self.stored.open.len() < count && self.stored.drawn < self.stored.tasks {
            self.stored.open.insert(self.stored.drawn);
            self.stored.drawn += 1;
        }
    }

    fn take_back(&mut self, worker: &WorkerId, task: Task) -> bool {
        let Some(held) = self.leased.get_mut(worker).filter(|_| task.stage == self.stored.stage)
        else {
            return false;
        };
        let was_held = held.remove(&task.index);
        if held.is_empty() {
            self.leased.remove(worker);
        }
        was_held
    }

    fn task(&self, index: u64) -> Task {
        Task { stage: self.stored.stage, index }
    }

    fn assignment(&self, index: u64) -> Assignment {
        let (task, state) = (self.task(index), self.stored.state.clone());
        if index == self.stored.tasks {
            Assignment::Review { task, state }
        } else {
            Assignment::Train { task, state }
        }
    }
}
