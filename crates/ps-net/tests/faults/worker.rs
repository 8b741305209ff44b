//! A client that pushes, pulls and scans, and takes its memory back as soon as it may.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ps_net::Remote;
use ps_worker::{
    Client, DType, Error, Gradients, Pull, Push, Result, Tensor, TensorMemory, Ticket, Version,
};

use crate::Dice;
use crate::link::Link;
use crate::model::{Model, PUSHES_A_WORKER, STILL_ROWS};

pub(crate) struct Worker<'a> {
    number: usize,
    /// It has joined with time to spare, and `client` is the same member with a short timeout.
    _member: Client,
    client: Client,
    model: &'a Model,
    dice: Dice,
    versions: [Version; 2],
}

/// The caller's own array. Once that has taken it back, it reads as what the caller has written since.
struct Array {
    values: Vec<f32>,
    overwritten: Vec<f32>,
    is_taken_back: Arc<AtomicBool>,
}

impl TensorMemory for Array {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(if self.is_taken_back.load(SeqCst) {
            &self.overwritten
        } else {
            &self.values
        })
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(bytemuck::cast_slice_mut(&mut self.values))
    }
}

/// The tensor over a new array, and what takes that array back.
fn lend(values: Vec<f32>) -> (Tensor, impl FnOnce()) {
    let (len, flag) = (values.len(), Arc::<AtomicBool>::default());
    let array = Array { values, overwritten: vec![1000.0; len], is_taken_back: flag.clone() };
    (Tensor::over(array, DType::F32, &[len]).unwrap(), move || {
        flag.store(true, SeqCst);
        assert_eq!(
            Arc::strong_count(&flag),
            1,
            "a call has returned, and something still has its caller's memory"
        );
    })
}

impl<'a> Worker<'a> {
    pub(crate) fn join(number: usize, model: &'a Model, link: &Link, mut dice: Dice) -> Self {
        let shares_memory = cfg!(target_os = "linux") && dice.below(2) == 0;
        let remote = Remote::builder(link.address.to_string()).shared_memory(shares_memory);
        let remote = remote.connect().unwrap();
        assert_eq!(remote.uses_shared_memory(), shares_memory);
        let member = Client::join(remote, number).unwrap();
        let client = member.variant(dice.millis(&[1, 20, 100, 100]), None).unwrap();
        Self { number, _member: member, client, model, dice, versions: [0, 0].map(Version::new) }
    }

    pub(crate) fn run(mut self) {
        for push in
            (0..PUSHES_A_WORKER).map(|own| self.number * PUSHES_A_WORKER + own).collect::<Vec<_>>()
        {
            let pulled = self.pull();
            self.recover(pulled);
            let pushed = self.push(push);
            self.recover(pushed);
            if self.dice.below(4) == 0 {
                self.recover(self.scan());
            }
        }
    }

    fn pull(&mut self) -> Result<()> {
        let (expected, (target, take_back)) =
            (self.model.expectation(Some(self.number)), lend(self.model.zeros()));
        let [dense, rows] = Model::reads();
        let ticket = self.client.start_pull(Pull::new([dense.reusing(target), rows]));
        let outcome = self.finish(ticket, || {}).transpose().map(|pulled| {
            if let Some(pulled) = pulled {
                self.model.check(&expected, &pulled.weights);
                self.versions = [0, 1].map(|read| pulled.weights[read].version.clone());
            }
        });
        take_back();
        outcome
    }

    fn push(&mut self, number: usize) -> Result<()> {
        let ((gradient, take_back), step) = (lend(self.model.send(number)), self.client.step());
        let parts =
            [("dense", gradient.into()), ("rows", Gradients::rows([number as u64], vec![1.0_f32]))];
        let updates = parts.into_iter().zip(&self.versions).map(|((table, values), version)| {
            let mut update = self.client.update(table, values, version);
            update.step = step;
            update
        });
        let ticket = self.client.start_push(Push::new(step, updates));
        let Some(answer) = self.finish(ticket, take_back) else { return Ok(()) };
        self.model.answer(number, answer.as_ref().err());
        answer.map(drop)
    }

    fn scan(&self) -> Result<()> {
        let pages = self.client.scan("still", 10).map(|page| Ok(page?.keys));
        let mut keys = pages.collect::<Result<Vec<_>>>()?.concat();
        keys.sort_unstable();
        assert!(
            keys.iter().copied().eq(0..STILL_ROWS),
            "a scan has ended without an error, and with {} rows",
            keys.len()
        );
        Ok(())
    }

    /// Ends a call in one of the ways that callers do, and runs `take_back` at the first moment that it may.
    fn finish<T>(&mut self, ticket: Ticket<T>, take_back: impl FnOnce()) -> Option<Result<T>> {
        let way = self.dice.below(6);
        if way < 2 {
            ticket.is_ready_within(Duration::from_micros(self.dice.pick(&[0, 100, 2000])));
        }
        match way {
            0 => {
                drop(ticket);
                take_back();
                None
            }
            // As after Ctrl-C in Python.
            1 => {
                ticket.release_memory();
                take_back();
                Some(ticket.wait())
            }
            _ => {
                let answer = ticket.wait();
                take_back();
                Some(answer)
            }
        }
    }

    fn recover(&self, outcome: Result<()>) {
        match outcome {
            Err(Error::StateLost { .. }) => {
                self.model.accept_loss(self.number);
                drop(self.client.rejoin());
            }
            // Without a journal, a crash may have lost nothing but this member.
            Err(Error::NotMember { .. }) if !self.model.has_default_storage => {
                drop(self.client.join_after_eviction())
            }
            Err(Error::Unknown { reason }) => {
                assert!(reason != "the server did not answer", "a wait has not ended")
            }
            Ok(())
            | Err(
                Error::Unreachable { .. }
                | Error::Stopped { .. }
                | Error::Busy { .. }
                | Error::TimedOut { .. }
                | Error::WrongStep { .. }
                | Error::SlotFilled { .. }
                | Error::ForeignCursor { .. },
            ) => {}
            Err(Error::ForeignVersion { .. } | Error::FutureVersion { .. })
                if !self.model.has_default_storage => {}
            Err(error) => panic!("{error}"),
        }
    }
}
