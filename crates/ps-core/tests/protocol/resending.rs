//! A push applies once, however often it is sent.

use ps_core::*;

use crate::rig::{Rig, push};

#[test]
fn a_resent_push_gets_the_first_answer_and_fresh_weights() {
    let mut rig = Rig::new(Consistency::Async, &["a"]);
    let first = || Request::Push(push("a", 0, 0, 1.0).then_pull([Read::dense("w")]));
    rig.call("a", first()).unwrap();
    rig.call("a", Request::Push(push("a", 1, 0, 1.0))).unwrap();

    let Ok(Response::Pushed(again)) = rig.call("a", first()) else { panic!() };
    assert_eq!((again.versions[0].count(), again.weights[0].version.count()), (1, 2));
    assert_eq!((again.next_step, rig.weight()), (Step(2), (-2.0, 2)));
}

#[test]
fn a_refused_push_stays_refused_even_when_its_cause_has_gone() {
    let mut rig = Rig::new(Consistency::Async, &["a"]);
    let from_the_future = || Request::Push(push("a", 0, 1, 5.0));
    let refusal = rig.call("a", from_the_future()).unwrap_err();
    rig.call("a", Request::Push(push("a", 1, 0, 1.0))).unwrap();
    assert_eq!(rig.call("a", from_the_future()).unwrap_err(), refusal);
    assert_eq!(rig.weight(), (-1.0, 1));
}

#[test]
fn a_resent_held_push_fills_one_slot() {
    let mut rig = Rig::new(Consistency::sync(2), &["a", "b"]);
    let first = rig.send("a", Request::Push(push("a", 0, 0, 2.0)));
    let second = rig.send("a", Request::Push(push("a", 0, 0, 2.0)));
    assert!(matches!(rig.take(first), Err(Error::Unknown { .. })));
    assert!(rig.is_held(second));
    rig.call("b", Request::Push(push("b", 0, 0, 4.0))).unwrap();
    rig.take(second).unwrap();
    assert_eq!(rig.weight(), (-3.0, 1));
}

#[test]
fn a_push_below_the_window_is_never_applied() {
    let mut rig = Rig::new(Consistency::Async, &["a"]);
    let mut later = push("a", 1, 0, 1.0);
    later.id = Some(PushId { sequence: 1, answered_below: 1 });
    rig.call("a", Request::Push(later)).unwrap();
    assert!(matches!(
        rig.call("a", Request::Push(push("a", 0, 0, 5.0))),
        Err(Error::Unknown { .. })
    ));
    assert_eq!(rig.weight(), (-1.0, 1));
}

#[test]
fn outcomes_outlive_membership() {
    let mut rig = Rig::new(Consistency::Async, &["a"]);
    rig.call("a", Request::Push(push("a", 0, 0, 1.0))).unwrap();
    rig.call("a", Request::Leave).unwrap();
    rig.call("a", Request::Push(push("a", 0, 0, 1.0))).unwrap();
    assert_eq!(rig.weight(), (-1.0, 1));
}

#[test]
fn a_forgotten_client_cannot_repeat_a_push() {
    let mut rig = Rig::with_limits(Consistency::Async, Limits::default().former_workers(0), &["a"]);
    let first = || Request::Push(push("a", 0, 0, 1.0));
    rig.call("a", first()).unwrap();
    rig.call("a", Request::Leave).unwrap();
    assert!(
        matches!(rig.call("a", first()), Err(Error::Unknown { .. })),
        "it was applied, so it must not be called refused"
    );
    rig.call("a", Request::Join { next_sequence: 1 }).unwrap();
    assert!(matches!(rig.call("a", first()), Err(Error::Unknown { .. })));
    assert_eq!(rig.weight(), (-1.0, 1));
}
