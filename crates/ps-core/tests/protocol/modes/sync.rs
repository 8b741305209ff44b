//! Sync steps whose slots are workers.

use std::time::Duration;

use ps_core::*;

use crate::rig::{Rig, TIMEOUT, push};

fn sync(workers: usize, members: &[&str]) -> Rig {
    Rig::new(Consistency::sync(workers), members)
}

#[test]
fn a_step_is_the_mean_of_one_push_from_each_worker() {
    let mut rig = sync(2, &["a", "b"]);
    let first = rig.send("a", Request::Push(push("a", 0, 0, 2.0)));
    assert!(rig.is_held(first));
    assert_eq!(rig.weight(), (0.0, 0));

    rig.call("b", Request::Push(push("b", 0, 0, 4.0))).unwrap();
    let Ok(Response::Pushed(pushed)) = rig.take(first) else { panic!() };
    assert_eq!((pushed.next_step, pushed.versions[0].count()), (Step(1), 1));
    assert_eq!(rig.weight(), (-3.0, 1));
}

#[test]
fn a_worker_cannot_count_twice_or_push_for_another_step() {
    let mut rig = sync(2, &["a", "b"]);
    rig.send("a", Request::Push(push("a", 0, 0, 2.0)));
    assert!(matches!(
        rig.call("a", Request::Push(push("a", 1, 0, 9.0))),
        Err(Error::SlotFilled { .. })
    ));
    rig.call("b", Request::Push(push("b", 0, 0, 4.0))).unwrap();
    assert!(matches!(
        rig.call("b", Request::Push(push("b", 1, 0, 9.0))),
        Err(Error::WrongStep { .. })
    ));

    let mut from_old_weights = push("b", 2, 1, 9.0);
    from_old_weights.updates[0].version = Version::new(0);
    assert!(matches!(rig.call("b", Request::Push(from_old_weights)), Err(Error::WrongStep { .. })));
    assert_eq!(rig.weight(), (-3.0, 1));
}

#[test]
fn the_first_step_waits_for_the_expected_workers() {
    let mut rig = sync(2, &["a"]);
    let first = rig.send("a", Request::Push(push("a", 0, 0, 2.0)));
    rig.join("b");
    assert!(rig.is_held(first));
    rig.call("b", Request::Push(push("b", 0, 0, 0.0))).unwrap();
    assert_eq!(rig.weight(), (-1.0, 1));
}

#[test]
fn finished_worker_releases_the_barrier() {
    let mut rig = sync(2, &["a", "b"]);
    let held = rig.send("a", Request::Push(push("a", 0, 0, 2.0)));
    rig.call("b", Request::Leave).unwrap();
    rig.take(held).unwrap();
    assert_eq!(rig.weight(), (-2.0, 1));
}

#[test]
fn a_table_that_some_omit_counts_as_zero_and_one_that_all_omit_is_not_stepped() {
    let mut rig = sync(2, &["a", "b"]);
    let empty = |name, sequence, step| {
        let mut push = push(name, sequence, step, 0.0);
        push.updates.clear();
        Request::Push(push)
    };
    rig.send("a", Request::Push(push("a", 0, 0, 2.0)));
    rig.call("b", empty("b", 0, 0)).unwrap();
    rig.send("a", empty("a", 1, 1));
    rig.call("b", empty("b", 1, 1)).unwrap();
    assert_eq!((rig.weight(), rig.stats().version), ((-1.0, 1), 2));
}

#[test]
fn the_order_of_arrival_changes_no_bit() {
    let gradients = [("a", 3e8), ("b", 1.0), ("c", -3e8)];
    let weights = [[0, 1, 2], [0, 2, 1], [2, 1, 0]].map(|order| {
        let mut rig = sync(3, &["a", "b", "c"]);
        for (name, gradient) in order.map(|index| gradients[index]) {
            rig.send(name, Request::Push(push(name, 0, 0, gradient)));
        }
        rig.weight()
    });
    assert_eq!(weights, [weights[0]; 3]);
}

#[test]
fn a_pull_for_the_next_step_waits_for_it() {
    let mut rig = sync(1, &["a"]);
    let ahead = rig.send("a", Request::Pull(Pull::new([Read::dense("w")]).step(Step(1))));
    assert!(rig.is_held(ahead));
    rig.call("a", Request::Push(push("a", 0, 0, 2.0))).unwrap();
    let Ok(Response::Pulled(pulled)) = rig.take(ahead) else { panic!() };
    assert_eq!(pulled.weights[0].values, Tensor::from(vec![-2.0_f32]));
}

#[test]
fn a_deadline_withdraws_the_push_and_names_who_was_missing() {
    let mut rig = sync(4, &["a", "b", "d"]);
    rig.pass(Duration::from_secs(2));
    let held = rig.send("a", Request::Push(push("a", 0, 0, 2.0)));
    rig.pass(Duration::from_secs(58));
    rig.call("b", Request::Stats).unwrap();
    assert!(rig.is_held(held));
    rig.pass(TIMEOUT);
    assert_eq!(
        rig.take(held).unwrap_err().to_string(),
        r#"step 0 waited 60 s for workers "b" and "d" (last heard 2 s and 62 s ago) and 1 more worker to join"#
    );

    rig.join("c");
    for name in ["b", "c", "d"] {
        rig.send(name, Request::Push(push(name, 0, 0, 4.0)));
    }
    assert_eq!(rig.weight(), (0.0, 0), "the withdrawn push no longer fills its slot");
}

#[test]
fn held_pulls_are_limited() {
    let mut rig = Rig::with_limits(Consistency::sync(1), Limits::default().held_pulls(2), &["a"]);
    let ahead = || Request::Pull(Pull::new([Read::dense("w")]).step(Step(1)));
    let held = [rig.send("a", ahead()), rig.send("a", ahead())];
    assert!(matches!(rig.call("a", ahead()), Err(Error::LimitExceeded { .. })));

    // They take no room from the push that releases them.
    rig.call("a", Request::Push(push("a", 0, 0, 2.0))).unwrap();
    assert!(held.into_iter().all(|receipt| rig.take(receipt).is_ok()));
}
