//! A plain model of what the server must do. It sees only requests, answers and weights, shares no
//! code with the sequencer, and recomputes everything from scratch at each turn.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use ps_core::*;

use crate::round::{Round, median};
use crate::scenario::{DENSE_LEN, LEASE, STAGES, Scenario, TIMEOUT};
use crate::server::{Arrival, Input, Turn};
use crate::timeline::Message;

/// How often each kind of event was seen.
pub(crate) type Tally = BTreeMap<&'static str, u64>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Held,
    Applied { version: u64 },
    Refused,
}

struct Member {
    client: Option<ClientId>,
    last_heard: Duration,
    clock: u64,
}

#[derive(Default)]
struct Job {
    stage: u64,
    done: BTreeSet<u64>,
    holders: BTreeMap<u64, WorkerId>,
    granted: BTreeSet<Task>,
}

pub(crate) struct Oracle {
    scenario: Scenario,
    now: Duration,
    members: BTreeMap<WorkerId, Member>,
    ever_joined: BTreeSet<WorkerId>,
    /// By the push's number.
    fates: BTreeMap<u64, Fate>,
    /// The pushes of the open step. Outside sync mode they stay for no more than their own turn.
    held: BTreeMap<u64, Rc<Message>>,
    /// When each client last filled a slot of a job, which renews the deadlines of its other pushes.
    last_filled: BTreeMap<Option<ClientId>, Duration>,
    quorum_since: Option<Duration>,
    round: Round,
    job: Option<Job>,
    version: u64,
    version_at_crash: u64,
    dense: [f64; DENSE_LEN],
    rows: BTreeMap<u64, f64>,
    unanswered: BTreeSet<u64>,
    tally: Tally,
}

/// A push, with its number and its row's gradient.
fn as_push(message: &Message) -> Option<(&Push, u64, f32)> {
    let Request::Push(push) = &message.request else { return None };
    let Gradients::Rows { keys, values } = &push.updates[1].gradients else { unreachable!() };
    Some((push, keys[0], values.as_slice().unwrap()[0]))
}

impl Oracle {
    pub(crate) fn new(scenario: Scenario) -> Self {
        Self {
            scenario,
            now: Duration::ZERO,
            members: BTreeMap::new(),
            ever_joined: BTreeSet::new(),
            fates: BTreeMap::new(),
            held: BTreeMap::new(),
            last_filled: BTreeMap::new(),
            quorum_since: None,
            round: Round::default(),
            job: None,
            version: 0,
            version_at_crash: 0,
            dense: [0.0; DENSE_LEN],
            rows: BTreeMap::new(),
            unanswered: BTreeSet::new(),
            tally: Tally::new(),
        }
    }

    /// Works out what the turn must do, and then compares what it did.
    pub(crate) fn check(&mut self, turn: &Turn) {
        self.now = turn.now;
        match &turn.input {
            Input::Request(arrival) => self.take_request(arrival, turn),
            Input::Timeout => self.evict(),
            Input::Other => {}
        }
        self.close_step_if_due();

        for (arrival, answer) in turn.answers() {
            assert!(self.unanswered.remove(&arrival.number), "a request was answered twice");
            assert!(self.now <= self.deadline(arrival), "a wait outlasted its deadline");
            self.check_answer(arrival, answer);
        }
        self.close_step_if_due();
        for probe in turn.probes() {
            match probe {
                Response::Pulled(pulled) => self.check_weights(&pulled.weights),
                Response::Stats(stats) => {
                    let members =
                        stats.workers.iter().filter(|worker| worker.presence == Presence::Member);
                    assert!(
                        members.map(|member| &member.worker).eq(self.members.keys()),
                        "the wrong workers are members"
                    );
                    assert_eq!(
                        stats.version, self.version,
                        "the wrong number of steps has been applied"
                    );
                }
                _ => unreachable!(),
            }
        }
    }

    /// All that was applied stays, and so do the members. What was held, leased or refused is forgotten.
    pub(crate) fn restart(&mut self, now: Duration, stats: &ParameterServerStats) {
        self.count("crash");
        self.fates.retain(|_, fate| matches!(fate, Fate::Applied { .. }));
        self.held.clear();
        self.unanswered.clear();
        self.job.iter_mut().for_each(|job| job.holders.clear());
        (self.quorum_since, self.round, self.version_at_crash) =
            (None, Round::default(), self.version);
        for WorkerStats { worker, clock, .. } in &stats.workers {
            if let Some(member) = self.members.get_mut(worker) {
                // Refusals are not journalled, so a clock may lack those since its last applied push.
                assert!(
                    clock.0 <= member.clock || self.scenario.consistency.is_sync(),
                    "a clock has jumped"
                );
                (member.clock, member.last_heard) = (clock.0, now);
            }
        }
    }

    pub(crate) fn finish(self) -> Tally {
        assert!(self.unanswered.is_empty(), "a request was never answered");
        assert!(self.job.is_none_or(|job| job.stage == STAGES), "the job was left unfinished");
        assert!(
            self.scenario.rounds().is_none() || self.version == self.scenario.work,
            "rounds are missing"
        );
        self.tally
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn deadline(&self, Arrival { message, time, .. }: &Arrival) -> Duration {
        let renewal = as_push(message).and(self.last_filled.get(&message.caller.client));
        *renewal.unwrap_or(time).max(time) + TIMEOUT
    }

    fn member(&mut self, caller: &Caller) -> Option<&mut Member> {
        self.members.get_mut(&caller.worker).filter(|member| member.client == caller.client)
    }

    fn running_job(&mut self) -> Option<&mut Job> {
        self.job.as_mut().filter(|job| job.stage < STAGES)
    }

    fn holder(&mut self, task: Task) -> Option<WorkerId> {
        self.running_job().filter(|job| job.stage == task.stage)?.holders.get(&task.index).cloned()
    }

    /// The slowest clock among those who can hold others up.
    fn slowest(&mut self) -> Option<u64> {
        let holders: Option<Vec<_>> =
            self.running_job().map(|job| job.holders.values().cloned().collect());
        let active = self
            .members
            .iter()
            .filter(|(name, _)| holders.as_ref().is_none_or(|holders| holders.contains(name)));
        active.map(|(_, member)| member.clock).min()
    }

    fn take_request(&mut self, arrival: &Arrival, turn: &Turn) {
        let (Message { caller, request, .. }, now) = (&*arrival.message, self.now);
        self.unanswered.insert(arrival.number);
        let is_member = self.member(caller).map(|member| member.last_heard = now).is_some();
        let answer = turn
            .answers()
            .find(|(other, _)| other.number == arrival.number)
            .map(|(_, answer)| answer);
        match (request, answer) {
            (Request::Join { .. }, Some(Ok(Response::Joined(joined)))) if !is_member => {
                if self.members.contains_key(&caller.worker) {
                    self.count("replacement");
                    self.remove(&caller.worker);
                }
                let slowest = self.slowest().filter(|_| !self.scenario.consistency.is_sync());
                assert!(
                    slowest.is_none_or(|clock| clock == joined.step.0),
                    "a joiner starts at the slowest clock"
                );
                self.ever_joined.insert(caller.worker.clone());
                self.members.insert(
                    caller.worker.clone(),
                    Member { client: caller.client, last_heard: now, clock: joined.step.0 },
                );
            }
            (Request::Leave, _) if is_member => self.remove(&caller.worker),
            (Request::StartJob(_), _) if is_member => drop(self.job.get_or_insert_default()),
            (Request::Push(_), _) => self.take_push(&arrival.message),
            (Request::Review(verdict), _) => {
                let may = is_member && self.holder(verdict.task).as_ref() == Some(&caller.worker);
                assert_eq!(
                    may,
                    matches!(answer, Some(Ok(_))),
                    "only its holder finishes a review, and only once"
                );
                if may {
                    self.job = Some(Job { stage: verdict.task.stage + 1, ..Job::default() });
                }
            }
            _ => {}
        }
    }

    fn evict(&mut self) {
        let silent =
            self.members.iter().filter(|(_, member)| member.last_heard + LEASE <= self.now);
        for worker in silent.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.count("eviction");
            self.remove(&worker);
        }
    }

    fn remove(&mut self, worker: &WorkerId) {
        self.members.remove(worker);
        self.round.drawn.remove(worker);
        self.round.excused.remove(worker);
        self.job.iter_mut().for_each(|job| job.holders.retain(|_, holder| holder != worker));
        for (number, _) in self.held.extract_if(.., |_, message| message.caller.worker == *worker) {
            self.fates.insert(number, Fate::Refused);
        }
    }

    fn take_push(&mut self, message: &Rc<Message>) {
        let ((push, number, gradient), caller) = (as_push(message).unwrap(), &message.caller);
        if let Some(fate) = self.fates.get(&number) {
            return self.count(match fate {
                Fate::Held => "repeat of a held push",
                Fate::Applied { version } if *version <= self.version_at_crash => {
                    "repeat of a push that was applied before a crash"
                }
                Fate::Applied { .. } => "repeat of an applied push",
                Fate::Refused => "repeat of a refused push",
            });
        }
        let staleness = self.version - push.updates[0].version.count();
        let is_stale = self.scenario.max_staleness.is_some_and(|limit| staleness > limit);
        let is_late =
            self.scenario.consistency.is_sync() && (push.step.0 != self.version || staleness > 0);
        let holds_task =
            push.task.is_none_or(|task| self.holder(task).as_ref() == Some(&caller.worker));
        let same_slot = |other: &Rc<Message>| {
            push.task == as_push(other).unwrap().0.task
                && (push.task.is_some() || other.caller.worker == caller.worker)
        };
        let slot_is_filled = self.held.values().any(same_slot);
        let is_uninvited =
            self.scenario.rounds().is_some() && !self.round.drawn.contains(&caller.worker);
        for (_, what) in [
            (is_stale, "stale push"),
            (is_late, "late push"),
            (is_uninvited && !is_late, "update from a node that was not drawn"),
        ]
        .into_iter()
        .filter(|(happened, _)| *happened)
        {
            self.count(what);
        }

        if self.member(caller).is_some()
            && gradient.is_finite()
            && !is_stale
            && !is_late
            && !is_uninvited
            && holds_task
            && !slot_is_filled
        {
            self.fates.insert(number, Fate::Held);
            self.held.insert(number, message.clone());
            if push.task.is_some() && self.scenario.consistency.is_sync() {
                self.last_filled.insert(caller.client, self.now);
            }
        } else {
            if self.member(caller).is_some() && push.step.0 >= self.version && !slot_is_filled {
                self.round.excused.insert(caller.worker.clone());
            }
            self.refuse(message, !slot_is_filled);
        }
    }

    fn refuse(&mut self, message: &Message, frees_task: bool) {
        let ((push, number, _), caller) = (as_push(message).unwrap(), &message.caller);
        self.fates.insert(number, Fate::Refused);
        self.held.remove(&number);
        let is_member = self.member(caller).map(|member| member.clock += 1).is_some();
        if let Some(task) = push.task.filter(|&task| {
            frees_task && is_member && self.holder(task).as_ref() == Some(&caller.worker)
        }) {
            self.running_job().unwrap().holders.remove(&task.index);
        }
    }

    /// In sync mode, the tasks of the open step; otherwise all that are not done.
    fn open_tasks(&mut self) -> Option<BTreeSet<u64>> {
        let Scenario { work, workers, consistency, .. } = self.scenario;
        let job = self.running_job()?;
        Some(
            (0..work)
                .filter(|index| !job.done.contains(index))
                .take(if consistency.is_sync() { workers } else { usize::MAX })
                .collect(),
        )
    }

    fn close_round_if_due(&mut self, rounds: &Rounds) {
        let members: Vec<_> = self.members.keys().cloned().collect();
        let now = Some(self.now).filter(|_| self.ever_joined.len() == rounds.nodes);
        let pushed: BTreeSet<_> =
            self.held.values().map(|message| message.caller.worker.clone()).collect();
        self.round.draw(rounds, self.version, &members, &pushed, now);
        let Some(opened) = self.round.opened else { return };
        let is_complete = self.round.drawn.is_subset(&(&pushed | &self.round.excused));
        if pushed.len() < rounds.quorum {
            return self.round.excused.retain(|_| !is_complete);
        } else if !is_complete {
            if rounds.deadline.is_none_or(|deadline| self.now < opened + deadline) {
                return;
            }
            self.count("round closed by its deadline");
        }
        self.apply_step();
        self.round = Round::default();
        self.round.draw(rounds, self.version, &members, &BTreeSet::new(), now);
    }

    fn close_step_if_due(&mut self) {
        if let Some(rounds) = self.scenario.rounds() {
            return self.close_round_if_due(&rounds);
        }
        if let Consistency::Sync { workers, quorum, .. } = self.scenario.consistency {
            let open_tasks = self.open_tasks();
            let pushed_tasks = self
                .held
                .values()
                .filter_map(|message| Some(as_push(message)?.0.task?.index))
                .collect();
            let has_pushed = |member: &WorkerId| {
                self.held.values().any(|message| message.caller.worker == *member)
            };
            let may_start = open_tasks.is_some() || self.ever_joined.len() == workers;
            let is_complete = open_tasks
                .map_or_else(|| self.members.keys().all(has_pushed), |open| open == pushed_tasks);

            let quorum = quorum.filter(|quorum| may_start && self.held.len() >= quorum.pushes);
            self.quorum_since = quorum.and(self.quorum_since.or(Some(self.now)));
            let grace_end =
                quorum.zip(self.quorum_since).map(|(quorum, since)| since + quorum.grace);
            assert!(grace_end.is_none_or(|end| self.now <= end), "a step outlasted its grace");
            if grace_end == Some(self.now) && !is_complete {
                self.count("step closed by quorum");
            } else if !(may_start && is_complete) {
                return;
            }
        }
        if !self.held.is_empty() {
            self.apply_step();
        }
    }

    fn apply_step(&mut self) {
        let held = std::mem::take(&mut self.held);
        let total: f64 = held.values().map(|message| as_push(message).unwrap().0.weight).sum();
        (self.version, self.quorum_since) = (self.version + 1, None);
        let takes_median = self
            .scenario
            .rounds()
            .is_some_and(|rounds| rounds.merge.strategy == AveragingStrategy::Median);
        // The merge of a value that the pushes with these numbers raise by 1.
        let rise = |raises: &dyn Fn(u64) -> bool| {
            let rises = held.iter().map(|(&number, message)| {
                (f64::from(raises(number)), as_push(message).unwrap().0.weight)
            });
            if takes_median {
                median(rises.map(|(rise, _)| rise).collect())
            } else {
                rises.map(|(rise, weight)| rise * weight / total).sum()
            }
        };
        for (index, value) in self.dense.iter_mut().enumerate() {
            *value += rise(&|number| number as usize % DENSE_LEN == index);
        }
        for (&number, message) in &held {
            let (push, ..) = as_push(message).unwrap();
            self.fates.insert(number, Fate::Applied { version: self.version });
            self.rows.insert(number, rise(&|other| other == number));
            self.member(&message.caller).unwrap().clock += 1;
            if let Some(task) = push.task {
                let job = self.running_job().unwrap();
                assert!(job.done.insert(task.index), "a task was applied twice");
                job.holders.remove(&task.index);
            }
        }
        if self.scenario.consistency.is_sync() {
            self.job.iter_mut().for_each(|job| job.holders.clear());
        }
    }

    fn check_answer(&mut self, arrival: &Arrival, answer: &Result<Response>) {
        let caller = &arrival.message.caller;
        // The repeat of a push that timed out is told so at once.
        if let Err(Error::TimedOut { waiting_for, .. }) = answer
            && arrival.time < self.now
        {
            self.count("timeout");
            assert_eq!(self.now, self.deadline(arrival), "a wait ended early");
            assert!(
                waiting_for.workers.iter().all(|absent| self.members.contains_key(&absent.worker)),
                "a stranger is blamed"
            );
            assert!(
                waiting_for.workers.len() + waiting_for.unjoined + waiting_for.unleased > 0,
                "nobody is blamed"
            );
        }
        if let Some((_, number, _)) = as_push(&arrival.message) {
            if self.fates[&number] == Fate::Held && matches!(answer, Err(Error::TimedOut { .. })) {
                self.refuse(&arrival.message, true);
            }
            let told = match answer {
                Ok(Response::Pushed(Pushed { versions, .. }))
                | Err(Error::PullAfterPush { versions, .. }) => {
                    Fate::Applied { version: versions[0].count() }
                }
                Err(Error::Unknown { .. }) => self.fates[&number],
                _ => Fate::Refused,
            };
            assert_eq!(told, self.fates[&number], "push {number} was answered with {answer:?}");
        }
        match answer {
            Ok(
                Response::Pulled(Pulled { step, weights, .. })
                | Response::Pushed(Pushed { next_step: step, weights, .. }),
            ) if !weights.is_empty() => {
                self.check_weights(weights);
                self.check_bound(
                    caller,
                    *step,
                    matches!(answer, Ok(Response::Pulled(_))) && arrival.time == self.now,
                );
            }
            Ok(Response::Assigned(assignment)) => self.check_assignment(caller, assignment),
            Err(Error::LateUpdate { weights, open, .. }) if !weights.is_empty() => {
                self.count("late update answered with the model");
                assert_eq!(open.0, self.version);
                self.check_weights(weights);
            }
            Err(Error::PullAfterPush { .. }) => self.count("failed pull after a push"),
            _ => {}
        }
    }

    fn check_weights(&self, weights: &[Weights]) {
        let rows = (0..).map(|number| self.rows.get(&number).copied().unwrap_or(0.0));
        let expected: [Box<dyn Iterator<Item = f64>>; 2] =
            [Box::new(self.dense.into_iter()), Box::new(rows)];
        for (table, expected) in weights.iter().zip(expected) {
            assert_eq!(table.version.count(), self.version, "a pull is not of the current version");
            let mut values = table.values.as_slice::<f32>().unwrap().iter().zip(expected);
            assert!(
                values.all(|(&value, expected)| (f64::from(value) - expected).abs() < 1e-5),
                "the weights are wrong"
            );
        }
    }

    fn check_bound(&mut self, caller: &Caller, step: Step, is_fresh_pull: bool) {
        let Consistency::Bounded(bound) = self.scenario.consistency else { return };
        let Some(clock) = self.member(caller).map(|member| member.clock) else { return };
        assert!(!is_fresh_pull || step.0 == clock, "a pull is for its worker's clock");
        let Some(slowest) = self.slowest() else { return };
        assert!(
            step.0 <= slowest + bound,
            "a pull for step {step} was served while the slowest clock is {slowest}"
        );
        if step.0 == slowest + bound {
            self.count("pull at the bound");
        }
    }

    fn check_assignment(&mut self, caller: &Caller, assignment: &Assignment) {
        let open = self.open_tasks();
        let task = match assignment {
            Assignment::Idle => return,
            Assignment::Round(round) => {
                return assert!(
                    round.0 == self.version && self.round.drawn.contains(&caller.worker),
                    "a node was wrongly invited"
                );
            }
            Assignment::Finished { .. } if self.scenario.rounds().is_some() => {
                return assert_eq!(self.version, self.scenario.work, "rounds are left");
            }
            Assignment::Finished { .. } => {
                return assert_eq!(open, None, "the job is not finished");
            }
            Assignment::Train { task, .. } => {
                Some(task).filter(|task| open.unwrap().contains(&task.index))
            }
            Assignment::Review { task, .. } => Some(task).filter(|_| open.unwrap().is_empty()),
            _ => unreachable!(),
        };
        let (task, slowest) =
            (*task.expect("a task that is not open was handed out"), self.slowest());
        let fastest = self.members.values().map(|member| member.clock).max();
        let member = self.member(caller).expect("only members get tasks");
        let clock = member.clock.max(slowest.or(fastest).unwrap());
        if matches!(self.scenario.consistency, Consistency::Bounded(_)) {
            self.member(caller).unwrap().clock = clock;
        }
        let job = self.running_job().unwrap();
        assert_eq!(task.stage, job.stage);
        let earlier = job.holders.insert(task.index, caller.worker.clone());
        assert!(
            earlier.as_ref().is_none_or(|holder| *holder == caller.worker),
            "a task has two holders"
        );
        if !job.granted.insert(task) && earlier.is_none() {
            self.count("task handed out again");
        }
    }
}
