//! A process that trains or reads through the real routing, and checks every answer that it gets.
//!
//! Each push raises every value of the tensors and of some common rows by its share of 1, and raises a row of its own by
//! as much. So in one version all common values are equal, and the pushes' own rows say which pushes are in it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ps_core::advanced::Routing;
use ps_core::*;

use crate::oracle::Tally;

pub(super) const TIMEOUT: Duration = Duration::from_secs(4);
const TENSORS: [&str; 3] = ["a", "b", "c"];
const COMMON: [u64; 6] = [0, 1, 2, 3, 4, 5];
const FIRST_OWN: u64 = 100;

/// What all clients together have been told.
#[derive(Default)]
pub(super) struct Told {
    /// For each push, whether it was applied, or `None` if that is unknown.
    pub(super) pushes: Vec<Option<bool>>,
    /// The highest version that any answer has shown.
    version: u64,
    pub(super) tally: Tally,
}

#[derive(Clone, Copy, PartialEq)]
enum Doing {
    Joining,
    Creating(usize),
    /// With the version that had been shown before the pull began.
    Pulling(u64),
    Pushing(usize),
    Altering,
}

pub(super) struct Client {
    pub(super) routing: Routing,
    pub(super) caller: Caller,
    /// The length of the last tensor, which is split over the servers if it is long.
    long: usize,
    doing: Option<Doing>,
    next: Doing,
    answer: Arc<Mutex<Option<Result<Response>>>>,
    sequence: u64,
    /// In rounds only a guest may alter a table.
    is_in_rounds: bool,
    pulled: Option<(Step, Vec<Weights>)>,
    pub(super) applied: u64,
    pub(super) pulls: u64,
}

impl Client {
    pub(super) fn new(routing: Routing, caller: Caller, long: usize) -> Self {
        let next = if caller.client.is_some() { Doing::Joining } else { Doing::Pulling(0) };
        Self {
            routing,
            caller,
            long,
            doing: None,
            is_in_rounds: false,
            next,
            answer: Arc::default(),
            sequence: 0,
            pulled: None,
            applied: 0,
            pulls: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.doing.is_none()
    }

    /// The values of the last pull's own rows, and of its common values.
    pub(super) fn last_pull(&self) -> (&[f32], f32) {
        let (_, weights) = self.pulled.as_ref().unwrap();
        let rows = weights[3].values.as_slice::<f32>().unwrap();
        (&rows[COMMON.len()..], rows[0])
    }

    pub(super) fn heartbeat(&self, now: Duration) {
        self.routing.submit(
            now,
            Call::new(self.caller.clone(), Request::Heartbeat, TIMEOUT),
            Box::new(drop),
        );
    }

    /// Begins the next call. `choice` is random.
    pub(super) fn begin(&mut self, told: &mut Told, choice: u64, now: Duration) {
        let id = Some(PushId { sequence: self.sequence, answered_below: self.sequence });
        let keys: Vec<_> =
            COMMON.into_iter().chain((FIRST_OWN..).take(told.pushes.len())).collect();
        let reads = TENSORS.map(Read::dense).into_iter().chain([Read::rows("rows", keys)]);
        let mut caller = self.caller.clone();
        let (doing, request) = match self.next {
            Doing::Joining => (self.next, Request::Join { next_sequence: self.sequence }),
            Doing::Creating(3) => (
                self.next,
                Request::CreateTable(TableSpec::rows("rows", 1, RowInit::Zeros, Sgd::new(1.0))),
            ),
            Doing::Creating(table) => (
                self.next,
                Request::CreateTable(TableSpec::dense(
                    TENSORS[table],
                    vec![0.0_f32; self.len(table)],
                    Sgd::new(1.0),
                )),
            ),
            Doing::Pulling(_) | Doing::Altering => {
                (Doing::Pulling(told.version), Request::Pull(Pull::new(reads)))
            }
            Doing::Pushing(_) if choice.is_multiple_of(16) => {
                let mut manage = Manage::from(TableAction::Alter(
                    "rows".into(),
                    Alteration::default().expire_after(1000 + choice % 1000),
                ));
                if self.is_in_rounds {
                    caller.client = None;
                } else {
                    (manage.id, self.sequence) = (id, self.sequence + 1);
                }
                (Doing::Altering, Request::Manage(manage))
            }
            Doing::Pushing(_) => {
                let (number, (step, weights)) = (told.pushes.len(), self.pulled.as_ref().unwrap());
                let keys: Vec<_> = COMMON.into_iter().chain([FIRST_OWN + number as u64]).collect();
                let mut rows = vec![-1.0_f32; keys.len()];
                rows[choice as usize / 16 % COMMON.len()] =
                    if choice % 16 == 1 { f32::NAN } else { -1.0 };
                let tensors =
                    (0..3).map(|table| (TENSORS[table], vec![-1.0_f32; self.len(table)].into()));
                let update = |((table, values), weights): (_, &Weights)| {
                    GradientUpdate::new(&self.caller.worker, table, values, *step, &weights.version)
                };
                let mut push = Push::new(
                    *step,
                    tensors.chain([("rows", Gradients::rows(keys, rows))]).zip(weights).map(update),
                );
                (push.id, self.sequence) = (id, self.sequence + 1);
                told.pushes.push(None);
                (
                    Doing::Pushing(number),
                    Request::Push(push.then_pull(reads.filter(|_| choice % 16 > 8))),
                )
            }
        };
        let answer = self.answer.clone();
        self.doing = Some(doing);
        self.routing.submit(
            now,
            Call::new(caller, request, TIMEOUT),
            Box::new(move |result| *answer.lock().unwrap() = Some(result)),
        );
    }

    /// Takes the answer, if it has come. Returns `false` if another process has replaced this one.
    pub(super) fn finish(&mut self, told: &mut Told) -> bool {
        let Some(answer) = self.answer.lock().unwrap().take() else { return true };
        let doing = self.doing.take().unwrap();
        if let Doing::Pushing(number) = doing {
            let (outcome, case) = match &answer {
                Ok(_) | Err(Error::PullAfterPush { .. }) => (Some(true), "applied push"),
                Err(Error::Unknown { .. }) => (None, "push of unknown outcome"),
                Err(_) => (Some(false), "refused push"),
            };
            (told.pushes[number], self.applied) =
                (outcome, self.applied + u64::from(outcome == Some(true)));
            *told.tally.entry(case).or_default() += 1;
        }
        if let Ok(Response::Joined(joined)) = &answer {
            self.is_in_rounds = matches!(joined.consistency, Consistency::Rounds(_));
        }
        let is_member = self.caller.client.is_some();
        self.next = match (doing, answer) {
            (
                _,
                Err(
                    error @ (Error::OutOfStep { .. }
                    | Error::TryAgain { .. }
                    | Error::Invalid { .. }),
                ),
            ) => panic!("{error}"),
            (_, Err(Error::Replaced { .. })) => return false,
            (Doing::Creating(_), Err(Error::TableConflict { .. })) => Doing::Pulling(0),
            (_, Err(_)) if is_member => Doing::Joining,
            (Doing::Joining, Ok(_)) if self.pulled.is_none() => Doing::Creating(0),
            (Doing::Creating(table @ ..3), Ok(_)) => Doing::Creating(table + 1),
            (Doing::Pulling(least), Ok(Response::Pulled(Pulled { step, weights, .. }))) => {
                told.check(&weights, least);
                (self.pulled, self.pulls) = (Some((step, weights)), self.pulls + 1);
                if is_member { Doing::Pushing(0) } else { doing }
            }
            (_, Ok(Response::Pushed(Pushed { versions, weights, .. }))) => {
                told.version = told.version.max(versions[0].count());
                if !weights.is_empty() {
                    told.check(&weights, versions[0].count());
                }
                Doing::Pulling(0)
            }
            _ => Doing::Pulling(0),
        };
        true
    }

    fn len(&self, table: usize) -> usize {
        [2, 2, self.long][table]
    }
}

impl Told {
    fn check(&mut self, weights: &[Weights], least: u64) {
        let version = weights[0].version.count();
        assert!(version >= least, "a pull lacks a push that had been acknowledged");
        self.version = self.version.max(version);
        let mut distinct = BTreeMap::new();
        for (table, weights) in weights.iter().enumerate() {
            let values = weights.values.as_slice::<f32>().unwrap();
            for value in if table < 3 { values } else { &values[..COMMON.len()] } {
                distinct.insert((value * 100.0).round() as u64, table);
            }
        }
        assert!(
            distinct.keys().eq([&(100 * version)]),
            "version {version} has the values {distinct:?}, in hundredths"
        );
    }
}
