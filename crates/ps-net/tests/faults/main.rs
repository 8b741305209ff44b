//! Real clients and a real service, over a link that delays, throttles, stalls and cuts, while the server
//! freezes, crashes and restarts. A seed picks the faults, and a plain model checks the four promises. Half of the
//! clients send their tensors through shared memory.
//!
//! Threads and sockets are real, so a seed repeats its faults but not their exact timing.

mod host;
mod link;
#[path = "../../../ps-coordinator/tests/storage/memory_disk.rs"]
#[expect(dead_code, reason = "the storage tests use the rest")]
mod memory_disk;
mod model;
mod worker;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ps_worker::{Consistency, seed};

use crate::host::Host;
use crate::link::{Condition, Link};
use crate::model::Model;
use crate::worker::Worker;

const WORKERS: usize = 2;
/// Most of a run is waiting, so many go at once.
const RUNS_AT_ONCE: usize = 16;

/// Seeded random numbers.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = seed::derive(self.0, 1);
        self.0 % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    fn millis(&mut self, choices: &[u64]) -> Duration {
        Duration::from_millis(self.pick(choices))
    }
}

fn run(seed: u64) {
    let mut dice = Dice(seed::derive(seed, 0));
    let consistency =
        dice.pick(&[Consistency::Async, Consistency::Async, Consistency::sync(WORKERS)]);
    // The largest gradient is more than a socket buffers or shared memory holds, so its sender is left with a part of it.
    let model = Model::new(
        dice.pick(&[64, 64, 64, 5000, 5000, 70_000, 70_000, 1_200_000]),
        consistency,
        dice.below(4) > 0,
    );
    let link = Link::start();
    let mut host = Host::start(&model, &link);
    let workers =
        [0, 1].map(|number| Worker::join(number, &model, &link, Dice(dice.below(u64::MAX))));

    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let (link, host, is_done) = (&link, &mut host, &is_done);
        scope.spawn(move || {
            for _ in (0..5).take_while(|_| !is_done.load(SeqCst)) {
                thread::sleep(dice.millis(&[0, 1, 3, 10]));
                make_trouble(&mut dice, link, host);
            }
        });
        let outcomes =
            workers.map(|worker| scope.spawn(|| worker.run())).map(thread::ScopedJoinHandle::join);
        is_done.store(true, SeqCst);
        assert!(outcomes.iter().all(Result::is_ok), "a worker has failed");
    });
    host.check();
}

fn make_trouble(dice: &mut Dice, link: &Link, host: &mut Host<'_>) {
    // The longest outlasts a call's timeout, and the second that its client waits after that.
    let time = dice.millis(&[2, 2, 10, 10, 10, 50, 50, 1300]);
    let for_a_while = |conditions| {
        link.set(conditions);
        thread::sleep(time);
        link.set([Condition::Clear; 2]);
    };
    match dice.below(8) {
        0 => link.cut(),
        1..=3 => {
            let bad = dice.pick(&[Condition::Delayed, Condition::Throttled, Condition::Stalled]);
            for_a_while(dice.pick(&[[bad, Condition::Clear], [Condition::Clear, bad], [bad, bad]]));
        }
        4 => host.frozen(|| for_a_while([Condition::Stalled; 2])),
        5 => host.frozen(|| thread::sleep(time)),
        6 => host.crash(dice),
        _ => host.restart(dice),
    }
}

#[test]
fn the_four_promises_hold_over_a_bad_link_to_a_server_that_comes_and_goes() {
    let range = std::env::var("PARAMSERVE_SEEDS").unwrap_or("0..200".into());
    let [start, end] =
        <[_; 2]>::from(range.split_once("..").unwrap()).map(|bound| bound.parse::<u64>().unwrap());
    let (seeds, failed) = (Mutex::new(start..end), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for _ in 0..RUNS_AT_ONCE {
            scope.spawn(|| {
                while let Some(seed) = { seeds.lock().unwrap().next() } {
                    if std::panic::catch_unwind(|| run(seed)).is_err() {
                        failed.lock().unwrap().push(seed);
                    }
                }
            });
        }
    });
    assert_eq!(failed.into_inner().unwrap(), [0_u64; 0], "these seeds have failed");
}
