//! Runs one seed: the server, the workers and the oracle on one timeline.

use rand::RngExt;

use crate::oracle::{Oracle, Tally};
use crate::scenario::{END, HEALING, Scenario};
use crate::server::Server;
use crate::timeline::{Event, Timeline, WorkerEvent};
use crate::worker::Worker;

pub(crate) fn run(seed: u64) -> Tally {
    let scenario = Scenario::new(seed);
    let mut timeline = Timeline::new(seed, scenario.fault_rate);
    let (mut server, mut oracle) = (Server::new(&scenario, &mut timeline), Oracle::new(scenario));
    let mut workers: Vec<_> =
        (0..scenario.workers).map(|number| Worker::new(number, scenario)).collect();

    for number in 0..scenario.workers {
        timeline.after(0..1000, Event::Worker(number, WorkerEvent::Start));
    }
    for _ in 0..scenario.mishaps {
        let victim = timeline.random.random_range(0..scenario.workers);
        let mishap =
            if timeline.random.random() { Event::Stall(victim) } else { Event::Kill(victim) };
        timeline.after(0..HEALING.as_millis() as u64 / 2, mishap);
    }

    for event in [Event::Checkpoint, Event::Crash].iter().cycle().take(2 * scenario.crashes) {
        timeline.after(0..HEALING.as_millis() as u64 / 2, event.clone());
    }

    loop {
        let next = timeline.next_time();
        if let Some(deadline) =
            server.deadline().filter(|deadline| next.is_none_or(|next| *deadline <= next))
        {
            timeline.now = timeline.now.max(deadline);
            server.time_out(&mut timeline);
        } else {
            match timeline.pop() {
                Some(Event::Request(message)) => server.receive(message, &mut timeline),
                Some(Event::Shard(shard)) => server.run_shard(shard, &mut timeline),
                Some(Event::Synced) => server.sync(usize::MAX, &mut timeline),
                Some(Event::Checkpoint) => server.checkpoint(&mut timeline),
                Some(Event::Crash) => {
                    server.crash(&mut timeline).iter().for_each(|turn| oracle.check(turn));
                    oracle.restart(timeline.now, &server.restart(&mut timeline));
                }
                Some(Event::Worker(number, event)) => workers[number].handle(event, &mut timeline),
                Some(Event::Stall(number)) => workers[number].stall(&mut timeline),
                Some(Event::Kill(number)) => workers[number].kill(&mut timeline),
                None => break,
            }
        }
        while let Some(turn) = server.finished_turn() {
            oracle.check(&turn);
        }
        assert!(timeline.now < END, "the work is not done although all faults have healed");
    }
    assert!(
        workers.iter().all(Worker::is_done),
        "a worker waits for something that will never come"
    );
    oracle.finish()
}
