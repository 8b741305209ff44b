//! Clients that send each call to any server until one answers it, and the checks on what they are told.

use std::collections::BTreeSet;
use std::time::Duration;

use ps_core::*;

pub(super) const WORKERS: usize = 2;
pub(super) const PUSHES: u64 = 5;
const TABLE: &str = "rows";
const TIMEOUT: Duration = Duration::from_hours(1);

/// What the clients together have been told. Each push raises the row under its own number.
#[derive(Default)]
pub(super) struct History {
    /// The pushes that were acknowledged, or that a pull has shown, even on the read replica.
    pub(super) revealed: BTreeSet<u64>,
}

pub(super) struct Client {
    index: usize,
    /// Counts the calls that have been answered: the table's creation, the join, and then pushes and pulls in turn.
    pub(super) answered: u64,
    /// What had been revealed when the present call began.
    known: BTreeSet<u64>,
    pub(super) target: usize,
    pub(super) sent_at: Option<Duration>,
}

pub(super) fn pull_all() -> Call {
    let read = Read::rows(TABLE, (0..WORKERS as u64 * PUSHES).collect::<Vec<_>>());
    Call::new(Caller::guest("reader"), Request::Pull(Pull::new([read])), TIMEOUT)
}

/// The pushes that a pull shows. Each must be there once, and all must be of one version.
pub(super) fn shown(response: &Response, consistency: Consistency) -> BTreeSet<u64> {
    let Response::Pulled(Pulled { weights, .. }) = response else { panic!("{response:?}") };
    let share = if consistency.is_sync() { 1.0 / WORKERS as f32 } else { 1.0 };
    let rows = weights[0].values.as_slice::<f32>().unwrap();
    assert!(
        rows.iter().all(|row| [0.0, share].contains(row)),
        "a push was applied twice: {rows:?}"
    );
    assert_eq!(
        rows.iter().sum::<f32>(),
        weights[0].version.count() as f32,
        "a pull is not one version"
    );
    (0..).zip(rows).filter(|(_, row)| **row > 0.0).map(|(number, _)| number).collect()
}

impl Client {
    pub(super) fn new(index: usize) -> Self {
        Self { index, answered: 0, known: BTreeSet::new(), target: 0, sent_at: None }
    }

    pub(super) fn is_done(&self) -> bool {
        self.answered == 2 + 2 * PUSHES
    }

    fn push_number(&self) -> u64 {
        self.index as u64 * PUSHES + self.answered / 2 - 1
    }

    pub(super) fn call(&self) -> Call {
        let caller = Caller::member(self.index, ClientId(self.index as u64));
        let request = match self.answered {
            0 => Request::CreateTable(TableSpec::rows(TABLE, 1, RowInit::Zeros, Sgd::new(1.0))),
            1 => Request::Join { next_sequence: 0 },
            odd if odd % 2 == 1 => return pull_all(),
            even => {
                let (sequence, gradient) =
                    (even / 2 - 1, Gradients::rows([self.push_number()], vec![-1.0_f32]));
                let (step, version) = (Step(sequence), Version::new(sequence));
                let mut push = Push::new(
                    step,
                    [GradientUpdate::new(&caller.worker, TABLE, gradient, step, version)],
                );
                push.id = Some(PushId { sequence, answered_below: sequence });
                Request::Push(push)
            }
        };
        Call::new(caller, request, TIMEOUT)
    }

    /// Takes the answer to the call with this `number`.
    pub(super) fn receive(
        &mut self,
        number: u64,
        answer: Result<Response>,
        history: &mut History,
        consistency: Consistency,
    ) {
        if number != self.answered {
            return;
        }
        match answer {
            Err(Error::Unknown { .. } | Error::NotPrimary { .. } | Error::Stopped { .. }) => return,
            Err(error) => panic!("a server that is out of date has judged a call: {error}"),
            Ok(Response::Pushed(_)) => drop(history.revealed.insert(self.push_number())),
            Ok(pulled @ Response::Pulled(_)) => {
                let shown = shown(&pulled, consistency);
                assert!(
                    shown.is_superset(&self.known),
                    "a pull lacks what was revealed before it began"
                );
                history.revealed.extend(shown);
            }
            Ok(_) => {}
        }
        (self.answered, self.sent_at) = (self.answered + 1, None);
        self.known.clone_from(&history.revealed);
    }
}
