//! What the tables may hold, given what the clients have been told.
//!
//! Push number `n` lowers place `n` of a tensor and row `n` of a table by 1, and every later place of the tensor
//! by `n + 1`. So any pull shows which pushes it holds, and whether it holds each whole and once.

use std::sync::Mutex;

use ps_worker::{Client, Consistency, Error, Read, RowInit, Sgd, TableSpec, Weights};

use crate::WORKERS;

pub(crate) const PUSHES_A_WORKER: usize = 8;
const PUSHES: usize = WORKERS * PUSHES_A_WORKER;
/// Of the table that nobody changes, and that scans must list whole.
pub(crate) const STILL_ROWS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Told {
    NotSent,
    Nothing,
    Applied,
    Refused,
}

pub(crate) struct Model {
    len: usize,
    pub(crate) consistency: Consistency,
    /// Otherwise the journal is off, and a crash may lose pushes, but no client may go on unaware.
    pub(crate) has_default_storage: bool,
    told: Mutex<[Told; PUSHES]>,
}

impl Model {
    pub(crate) fn new(len: usize, consistency: Consistency, has_default_storage: bool) -> Self {
        Self { len, consistency, has_default_storage, told: [Told::NotSent; PUSHES].into() }
    }

    pub(crate) fn create(&self, client: &Client) {
        client.create(TableSpec::dense("dense", self.zeros(), Sgd::new(1.0))).unwrap();
        for name in ["rows", "still"] {
            client.create(TableSpec::rows(name, 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
        }
        client
            .assign_rows(
                "still",
                (0..STILL_ROWS).collect::<Vec<_>>(),
                vec![1.0_f32; STILL_ROWS as usize],
            )
            .unwrap();
    }

    pub(crate) fn zeros(&self) -> Vec<f32> {
        vec![0.0; self.len]
    }

    pub(crate) fn reads() -> [Read; 2] {
        [Read::dense("dense"), Read::rows("rows", (0..PUSHES as u64).collect::<Vec<_>>())]
    }

    /// The tensor's gradient of a push that is about to be sent.
    pub(crate) fn send(&self, push: usize) -> Vec<f32> {
        self.told.lock().unwrap()[push] = Told::Nothing;
        let mut gradient = vec![push as f32 + 1.0; self.len];
        gradient[..PUSHES].fill(0.0);
        gradient[push] = 1.0;
        gradient
    }

    pub(crate) fn answer(&self, push: usize, error: Option<&Error>) {
        self.told.lock().unwrap()[push] = match error {
            None => Told::Applied,
            Some(Error::Unknown { .. } | Error::Stopped { .. } | Error::StateLost { .. }) => {
                Told::Nothing
            }
            Some(_) => Told::Refused,
        };
    }

    /// `worker` has been told of a loss, and has accepted it.
    pub(crate) fn accept_loss(&self, worker: usize) {
        assert!(!self.has_default_storage, "the default storage has lost an acknowledged change");
        let mut told = self.told.lock().unwrap();
        let own = told[worker * PUSHES_A_WORKER..][..PUSHES_A_WORKER].iter_mut();
        own.filter(|told| **told == Told::Applied).for_each(|told| *told = Told::Nothing);
    }

    /// The pushes that a pull by `worker` must hold if it starts now.
    pub(crate) fn expectation(&self, worker: Option<usize>) -> Vec<usize> {
        let told = self.told.lock().unwrap();
        let is_owed =
            |push: usize| self.has_default_storage || worker == Some(push / PUSHES_A_WORKER);
        (0..PUSHES).filter(|&push| told[push] == Told::Applied && is_owed(push)).collect()
    }

    pub(crate) fn check(&self, expected: &[usize], answer: &[Weights]) {
        let [dense, rows] = [0, 1].map(|read| answer[read].values.as_slice::<f32>().unwrap());
        let ((shares, rest), told) = (dense.split_at(PUSHES), *self.told.lock().unwrap());
        assert_eq!(shares, rows, "a push is in one table and not in the other");
        let sum: f32 =
            shares.iter().zip(1_u8..).map(|(share, factor)| share * f32::from(factor)).sum();
        assert!(rest.iter().all(|&value| value == sum), "a push is not whole: {shares:?}");

        // A sync step is the mean of one push or two.
        let once: &[f32] =
            if self.consistency == Consistency::Async { &[-1.0] } else { &[-1.0, -0.5] };
        for (push, share) in shares.iter().enumerate().filter(|(_, share)| **share != 0.0) {
            assert!(once.contains(share), "push {push} was applied {share} times");
            assert!(
                matches!(told[push], Told::Applied | Told::Nothing),
                "push {push} is applied, but {:?}",
                told[push]
            );
        }
        assert!(
            expected.iter().all(|&push| shares[push] != 0.0),
            "of {expected:?}, one was lost: {shares:?}"
        );
        if self.consistency == Consistency::Async {
            assert_eq!(
                answer[0].version.count() as f32,
                -shares.iter().sum::<f32>(),
                "weights of another version"
            );
        }
    }
}
