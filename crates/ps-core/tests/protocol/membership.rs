//! Joining, leaving, and the statistics of workers.

use ps_core::*;

use crate::rig::{Rig, push};

#[test]
fn a_worker_that_has_left_cannot_push_until_it_joins_again() {
    let mut rig = Rig::new(Consistency::Async, &["a"]);
    rig.call("a", Request::Leave).unwrap();
    assert!(matches!(
        rig.call("a", Request::Push(push("a", 0, 0, 1.0))),
        Err(Error::NotMember { .. })
    ));
    rig.join("a");
    rig.call("a", Request::Push(push("a", 1, 0, 1.0))).unwrap();
    assert_eq!(rig.weight(), (-1.0, 1));
}

#[test]
fn a_restarted_worker_takes_over_its_name_for_good() {
    let mut rig = Rig::new(Consistency::sync(2), &["a", "b"]);
    let held = rig.send("a", Request::Push(push("a", 0, 0, 1.0)));
    rig.call_as(Caller::member("a", ClientId(2)), Request::Join { next_sequence: 0 }).unwrap();
    assert!(matches!(rig.take(held), Err(Error::Replaced { .. })));
    assert!(matches!(
        rig.call("a", Request::Join { next_sequence: 1 }),
        Err(Error::Replaced { .. })
    ));

    rig.call("a", Request::Leave).unwrap();
    assert_eq!(rig.stats().workers[0].presence, Presence::Member);
}

#[test]
fn a_joiner_starts_at_the_slowest_clock() {
    let mut rig = Rig::new(Consistency::Async, &["a", "b"]);
    for (name, sequence) in [("a", 0), ("a", 1), ("a", 2), ("b", 0)] {
        rig.call(name, Request::Push(push(name, sequence, 0, 1.0))).unwrap();
    }
    assert_eq!(rig.join("c"), Step(1));
}

#[test]
fn workers_are_limited() {
    let mut rig = Rig::with_limits(Consistency::Async, Limits::default().workers(1), &["a"]);
    assert!(matches!(
        rig.call("b", Request::Join { next_sequence: 0 }),
        Err(Error::LimitExceeded { .. })
    ));
}

#[test]
fn statistics_count_staleness_and_refusals() {
    let mut rig = Rig::new(Consistency::Async, &["a"]);
    for (sequence, version) in [(0, 0), (1, 0), (2, 0), (3, 3), (4, 9)] {
        let _ = rig.call("a", Request::Push(push("a", sequence, version, 1.0)));
    }
    let stats = rig.stats();
    assert_eq!(stats.staleness.buckets().collect::<Vec<_>>(), [(0, 2), (1, 1), (2, 1)]);
    assert_eq!(
        (stats.gradients_applied, stats.gradients_refused, stats.avg_staleness),
        (4, 1, 0.75)
    );
}

#[test]
fn one_client_cannot_be_two_members() {
    let mut rig = Rig::new(Consistency::Async, &["a"]);
    let twin = Caller::member("b", crate::rig::member("a").client.unwrap());
    assert!(
        rig.call_as(twin, Request::Join { next_sequence: 0 })
            .unwrap_err()
            .to_string()
            .contains("is worker \"a\"")
    );
}
