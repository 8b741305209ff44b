//! Leases, and what happens when they end.

use std::time::Duration;

use ps_core::*;

use crate::rig::{Rig, TIMEOUT, push};

const LEASE: Duration = Duration::from_secs(10);
const INSTANT: Duration = Duration::from_nanos(1);

fn rig(consistency: Consistency, members: &[&str]) -> Rig {
    Rig::with(members, |config| (config.consistency, config.settings.lease) = (consistency, LEASE))
}

/// Lets `time` pass while `names` keep sending heartbeats.
fn beat(rig: &mut Rig, names: &[&str], mut time: Duration) {
    while !time.is_zero() {
        for name in names {
            rig.call(name, Request::Heartbeat).unwrap();
        }
        let slice = time.min(LEASE / 2);
        rig.pass(slice);
        time = time.saturating_sub(slice);
    }
}

#[test]
fn a_silent_worker_delays_the_others_by_exactly_its_lease() {
    for consistency in [Consistency::sync(2), Consistency::Bounded(0)] {
        let mut rig = rig(consistency, &["a", "dead"]);
        let held = rig.send("a", Request::Push(push("a", 0, 0, 2.0).then_pull([Read::dense("w")])));
        beat(&mut rig, &["a"], LEASE.saturating_sub(INSTANT));
        assert!(rig.is_held(held));
        rig.pass(INSTANT);
        rig.take(held).unwrap();
        assert_eq!((rig.weight(), rig.stats().workers[1].presence), ((-2.0, 1), Presence::Evicted));
    }
}

#[test]
fn a_lease_starts_at_joining_and_an_evicted_worker_can_join_again() {
    let mut rig = rig(Consistency::Async, &[]);
    rig.pass(100 * LEASE);
    rig.join("a");
    rig.pass(LEASE.saturating_sub(INSTANT));
    rig.call("a", Request::Push(push("a", 0, 0, 1.0))).unwrap();

    rig.pass(LEASE);
    let error = rig.call("a", Request::Push(push("a", 1, 1, 1.0))).unwrap_err();
    assert_eq!(error.to_string(), r#"worker "a" was evicted after 10 s of silence; join again"#);
    rig.join("a");
    for sequence in 0..3 {
        assert_eq!(
            rig.call("a", Request::Push(push("a", sequence, 0, 1.0))).is_ok(),
            sequence != 1
        );
    }
    assert_eq!(rig.weight(), (-2.0, 2));
}

#[test]
fn a_worker_that_heartbeats_but_never_pushes_stays_and_is_named() {
    let mut rig = rig(Consistency::sync(2), &["a", "idle"]);
    let held = rig.send("a", Request::Push(push("a", 0, 0, 2.0)));
    beat(&mut rig, &["a", "idle"], TIMEOUT);
    assert_eq!(
        rig.take(held).unwrap_err().to_string(),
        r#"step 0 waited 60 s for worker "idle" (last heard 5 s ago)"#
    );
}

#[test]
fn when_every_worker_has_died_a_wait_fails_and_names_them() {
    let mut rig = rig(Consistency::sync(2), &["a", "b"]);
    let watching = rig.send_as(
        Caller::guest("reader"),
        Request::Pull(Pull::new([Read::dense("w")]).step(Step(1))),
    );
    rig.pass(TIMEOUT);
    assert_eq!(
        rig.take(watching).unwrap_err().to_string(),
        r#"step 0 waited 60 s for workers "a" and "b" (last heard 60 s and 60 s ago)"#
    );
}
