//! Sync steps that weigh their pushes, or close without some.

use std::time::Duration;

use ps_core::*;

use crate::rig::{Rig, push};

const GRACE: Duration = Duration::from_secs(2);

fn two_of_four() -> Rig {
    Rig::new(Consistency::quorum(4, 2, GRACE), &["a", "b", "c", "d"])
}

#[test]
fn a_step_closes_a_grace_period_after_its_quorum_and_refuses_the_late() {
    let mut rig = two_of_four();
    rig.send("a", Request::Push(push("a", 0, 0, 1.0)));
    rig.pass(10 * GRACE);
    rig.send("b", Request::Push(push("b", 0, 0, 2.0)));
    rig.pass(GRACE / 2);
    let last = rig.send("c", Request::Push(push("c", 0, 0, 6.0)));
    assert!(rig.is_held(last));
    rig.pass(GRACE / 2);
    assert_eq!(rig.weight(), (-3.0, 1));

    assert!(matches!(
        rig.call("d", Request::Push(push("d", 0, 0, 1.0))),
        Err(Error::WrongStep { open: Step(1), .. })
    ));
    let workers = rig.stats().workers;
    assert_eq!((workers[0].waited, workers[3].refusals[&Refusal::Late]), (11 * GRACE, 1));
}

#[test]
fn four_pushes_with_a_quorum_of_two_make_one_step_of_all_four() {
    let mut rig = two_of_four();
    for (name, gradient) in [("a", 1.0), ("b", 2.0), ("c", 3.0), ("d", 10.0)] {
        rig.send(name, Request::Push(push(name, 0, 0, gradient)));
    }
    assert_eq!(rig.weight(), (-4.0, 1));
    rig.pass(10 * GRACE);
    assert_eq!(rig.weight(), (-4.0, 1));
}

#[test]
fn one_bad_push_leaves_the_others_held_and_its_own_slot_open() {
    let mut rig = Rig::new(Consistency::sync(2), &["a", "b"]);
    let held = rig.send("a", Request::Push(push("a", 0, 0, 2.0)));
    rig.call("b", Request::Push(push("b", 0, 0, f32::NAN))).unwrap_err();
    assert!(rig.is_held(held));
    rig.call("b", Request::Push(push("b", 1, 0, 4.0))).unwrap();
    assert_eq!(rig.weight(), (-3.0, 1));
}

#[test]
fn a_step_is_weighted_and_takes_the_rate_that_its_pushes_send() {
    let mut rig = Rig::new(Consistency::sync(2), &["a", "b"]);
    for (name, gradient, weight) in [("b", 8.0, 1.0), ("a", 4.0, 3.0)] {
        let mut push = push(name, 0, 0, gradient).weight(weight);
        push.updates[0].rates.learning_rate = Some(0.5);
        rig.send(name, Request::Push(push));
    }
    assert_eq!(rig.weight(), (-2.5, 1));
}
