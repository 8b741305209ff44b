//! Tracks a job's tasks: which are open, which are leased to which worker, and which are done.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use crate::base::{Error, Result, Task, WorkerId};
use crate::format::{JobEnd, StoredJob, StoredVerdict, are_plausible, ensure};
use crate::protocol::{Assignment, JobSpec, Stage};

/// Every task of the current stage is in exactly one place: not yet drawn, `ready`, `leased` or done.
#[derive(Debug)]
pub(crate) struct Ledger {
    /// Counts the server's jobs from 0.
    pub(crate) number: u64,
    pub(crate) terms: String,
    state: Arc<[u8]>,
    /// In sync mode, the number of tasks in a step. Only the tasks of the open step are drawn.
    step_width: Option<usize>,
    pub(crate) stages: u64,
    stage: u64,
    /// The number of tasks in the stage, which is also the index of its review.
    tasks: u64,
    drawn: u64,
    done: u64,
    ready: BTreeSet<u64>,
    /// The tasks that each worker holds. No set is empty.
    leased: BTreeMap<WorkerId, BTreeSet<u64>>,
    end: Option<JobEnd>,
    pub(crate) verdict: StoredVerdict,
    /// Whether no worker has attached since the server was restarted.
    is_restored: bool,
}

impl Ledger {
    pub(crate) fn new(number: u64, spec: JobSpec, step_width: Option<usize>) -> Self {
        let JobSpec { terms, tasks, stages, state } = spec;
        let stored = StoredJob {
            number,
            terms,
            state,
            stages,
            stage: 0,
            tasks,
            drawn: 0,
            open: BTreeSet::new(),
            end: None,
            verdict: StoredVerdict::default(),
        };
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
        let StoredJob { number, terms, state, stages, stage, tasks, drawn, open, end, verdict } =
            stored;
        let (done, leased) = (drawn - open.len() as u64, BTreeMap::new());
        Self {
            number,
            terms,
            state,
            step_width,
            stages,
            stage,
            tasks,
            drawn,
            done,
            ready: open,
            leased,
            end,
            verdict,
            is_restored: true,
        }
    }

    pub(crate) fn to_stored(&self) -> StoredJob {
        let Self { number, stages, stage, tasks, drawn, .. } = *self;
        let open = self
            .ready
            .iter()
            .chain(self.leased.values().flatten())
            .copied()
            .filter(|&index| index < tasks)
            .collect();
        StoredJob {
            number,
            terms: self.terms.clone(),
            state: self.state.clone(),
            stages,
            stage,
            tasks,
            drawn,
            open,
            end: self.end.clone(),
            verdict: self.verdict.clone(),
        }
    }

    /// Marks `task` as done because an earlier run of the server applied it.
    pub(crate) fn replay(&mut self, task: Task) -> Result<()> {
        ensure(self.is_plausible_task(task), "a task that its job does not have")?;
        ensure(!self.has_done(task), "a task twice")?;
        self.mark_done(task);
        Ok(())
    }

    /// Whether `task` belongs to the current stage, and is not implausibly far ahead of the finished tasks.
    pub(crate) fn is_plausible_task(&self, task: Task) -> bool {
        /// More tasks than all workers together can hold.
        const MOST_OPEN: u64 = 1 << 22;
        task.stage == self.stage
            && task.index < self.tasks
            && task.index.saturating_sub(self.done) < MOST_OPEN
    }

    /// Whether `task` is done. Requires that no task is leased to a worker.
    pub(crate) fn has_done(&self, task: Task) -> bool {
        task.stage < self.stage
            || (task.stage == self.stage
                && task.index < self.drawn
                && !self.ready.contains(&task.index))
    }

    /// Marks `task` as done. Requires that it passes [`is_plausible_task`](Self::is_plausible_task) and is not leased.
    pub(crate) fn mark_done(&mut self, task: Task) {
        self.ready.extend(self.drawn..=task.index);
        self.ready.remove(&task.index);
        (self.drawn, self.done) = (self.drawn.max(task.index + 1), self.done + 1);
    }

    /// The current stage, which the other servers of a group follow.
    pub(crate) fn stage(&self) -> Stage {
        let StoredVerdict { keep, clear } = self.verdict.clone();
        Stage { serial: JobEnd::serial(self.end.as_ref(), self.number, self.stage), keep, clear }
    }

    /// Lets the first worker to attach after a restart resume a stopped job, or change the number of stages, which also
    /// overrules a review that ended the job. Returns whether this worker is the first.
    pub(crate) fn resume_after_restart(&mut self, spec: &JobSpec) -> bool {
        if self.is_restored {
            let has_other_stages = mem::replace(&mut self.stages, spec.stages) != spec.stages;
            let end =
                self.end.take_if(|end| has_other_stages || matches!(end, JobEnd::Stopped { .. }));
            if matches!(end, Some(JobEnd::Finished)) {
                self.ready.clear();
                self.next_stage(self.state.clone(), Some(spec.tasks));
            }
        }
        mem::take(&mut self.is_restored)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.end.is_none() && self.stage < self.stages
    }

    /// Fails if a worker has stopped the job.
    pub(crate) fn check_not_stopped(&self) -> Result<()> {
        match self.end.clone() {
            Some(JobEnd::Stopped { worker, cause }) => Err(Error::JobStopped { worker, cause }),
            _ => Ok(()),
        }
    }

    /// Whether a lease request would get a task, or learn that the job has ended.
    pub(crate) fn can_answer_lease(&self) -> bool {
        !self.is_running()
            || !self.ready.is_empty()
            || (self.step_width.is_none() && self.drawn < self.tasks)
    }

    /// Leases the lowest open task to `worker`, or tells it that the job is over.
    pub(crate) fn grant(&mut self, worker: &WorkerId) -> Result<Assignment> {
        if !self.is_running() {
            return self
                .check_not_stopped()
                .map(|()| Assignment::Finished { state: self.state.clone() });
        }
        self.draw(1);
        let index = self.ready.pop_first().expect("asked only when there is news");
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
        if self.holds(worker, task) && review == (task.index == self.tasks) {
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
        let taken = (first.index + 1..self.drawn).find(|index| !self.ready.contains(index));
        taken.unwrap_or(self.tasks) - first.index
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
            self.ready.insert(task.index);
        }
    }

    pub(crate) fn release_all(&mut self, worker: &WorkerId) {
        self.ready.extend(self.leased.remove(worker).unwrap_or_default());
    }

    /// Opens what follows an applied step: the next step's tasks, or the review after the last.
    pub(crate) fn open_step(&mut self) {
        if self.done == self.tasks {
            self.ready.insert(self.tasks);
        } else if let Some(width) = self.step_width {
            // A quorum has closed the step without the tasks that are still leased, so their pushes would be late.
            self.ready.extend(mem::take(&mut self.leased).into_values().flatten());
            self.draw(width);
        }
    }

    /// Completes the review, which is the only leased task. Starts a stage of `tasks` tasks, or ends the job if that is
    /// `None`.
    pub(crate) fn next_stage(&mut self, state: Arc<[u8]>, tasks: Option<u64>) {
        self.state = state;
        let Some(tasks) = tasks else { return self.end(JobEnd::Finished) };
        self.leased.clear();
        (self.stage, self.tasks, self.drawn, self.done) = (self.stage + 1, tasks, 0, 0);
        self.open_step();
    }

    pub(crate) fn end(&mut self, end: JobEnd) {
        self.ready.extend(mem::take(&mut self.leased).into_values().flatten());
        self.end = Some(end);
    }

    /// How many open tasks are not leased.
    pub(crate) fn unleased(&self) -> usize {
        self.ready.len()
    }

    /// How many tasks have been opened and are not done.
    pub(crate) fn outstanding(&self) -> u64 {
        self.drawn - self.done
    }

    pub(crate) fn leases(&self) -> impl Iterator<Item = (&WorkerId, Task)> {
        self.leased.iter().flat_map(move |(worker, held)| {
            held.iter().map(move |&index| (worker, self.task(index)))
        })
    }

    /// Draws new tasks until `count` are ready or none is left.
    fn draw(&mut self, count: usize) {
        while self.ready.len() < count && self.drawn < self.tasks {
            self.ready.insert(self.drawn);
            self.drawn += 1;
        }
    }

    fn holds(&self, worker: &WorkerId, task: Task) -> bool {
        task.stage == self.stage
            && self.leased.get(worker).is_some_and(|held| held.contains(&task.index))
    }

    fn take_back(&mut self, worker: &WorkerId, task: Task) -> bool {
        let Some(held) = self.leased.get_mut(worker).filter(|_| task.stage == self.stage) else {
            return false;
        };
        let was_held = held.remove(&task.index);
        if held.is_empty() {
            self.leased.remove(worker);
        }
        was_held
    }

    fn task(&self, index: u64) -> Task {
        Task { stage: self.stage, index }
    }

    fn assignment(&self, index: u64) -> Assignment {
        let (task, state) = (self.task(index), self.state.clone());
        if index == self.tasks {
            Assignment::Review { task, state }
        } else {
            Assignment::Train { task, state }
        }
    }
}
