//! Jobs and their tasks.

use ps_core::*;

use crate::rig::{Receipt, Rig, TIMEOUT, push};

pub(crate) fn job(consistency: Consistency, tasks: u64) -> Rig {
    let mut rig = Rig::new(consistency, &["a", "b"]);
    for name in ["a", "b"] {
        rig.call(name, Request::StartJob(JobSpec::new("job", tasks, *b"first"))).unwrap();
    }
    rig
}

pub(crate) fn task(index: u64) -> Task {
    Task { stage: 0, index }
}

fn ask(rig: &mut Rig, name: &str, holding: &[u64]) -> Receipt {
    rig.send(name, Request::Lease(Lease::new(holding.iter().copied().map(task).collect(), true)))
}

fn granted(rig: &mut Rig, receipt: Receipt) -> Assignment {
    let Ok(Response::Assigned(assignment)) = rig.take(receipt) else { panic!("no assignment") };
    assignment
}

pub(crate) fn lease(rig: &mut Rig, name: &str, holding: &[u64]) -> u64 {
    let receipt = ask(rig, name, holding);
    let (Assignment::Train { task, .. } | Assignment::Review { task, .. }) = granted(rig, receipt)
    else {
        panic!()
    };
    task.index
}

pub(crate) fn do_task(
    rig: &mut Rig,
    name: &str,
    sequence: u64,
    index: u64,
    gradient: f32,
) -> Receipt {
    rig.send(name, Request::Push(push(name, sequence, 0, gradient).task(task(index))))
}

#[test]
fn a_task_is_applied_once_and_only_by_its_holder() {
    let mut rig = job(Consistency::Async, 2);
    assert_eq!(lease(&mut rig, "a", &[]), 0);
    let attempts = [("b", 0), ("a", 0), ("a", 1)]
        .map(|(name, sequence)| do_task(&mut rig, name, sequence, 0, 1.0));
    assert_eq!(attempts.map(|receipt| rig.take(receipt).is_ok()), [false, true, false]);
    assert_eq!(rig.weight(), (-1.0, 1));
}

#[test]
fn tasks_that_are_refused_or_abandoned_are_handed_out_again() {
    let mut rig = job(Consistency::Async, 2);
    assert_eq!([lease(&mut rig, "a", &[]), lease(&mut rig, "a", &[0])], [0, 1]);
    let waiting = ask(&mut rig, "b", &[]);
    do_task(&mut rig, "a", 0, 1, f32::NAN);
    assert!(
        matches!(granted(&mut rig, waiting), Assignment::Train { task, .. } if task.index == 1)
    );
    rig.call("a", Request::Leave).unwrap();
    assert_eq!(lease(&mut rig, "b", &[1]), 0);
}

#[test]
fn a_grant_that_was_lost_is_made_again() {
    let mut rig = job(Consistency::Async, 5);
    assert_eq!(
        [lease(&mut rig, "a", &[]), lease(&mut rig, "a", &[]), lease(&mut rig, "a", &[0])],
        [0, 0, 1]
    );
}

#[test]
fn the_review_follows_the_last_task_and_opens_the_next_stage() {
    let mut rig = job(Consistency::Async, 1);
    lease(&mut rig, "a", &[]);
    let reviewer = ask(&mut rig, "b", &[]);
    assert!(rig.is_held(reviewer));
    do_task(&mut rig, "a", 0, 0, 1.0);
    assert_eq!(
        granted(&mut rig, reviewer),
        Assignment::Review { task: task(1), state: (*b"first").into() }
    );

    let waiting = ask(&mut rig, "a", &[]);
    let mut verdict = Verdict::new(task(1), *b"second", Some(1));
    verdict.keep.push("w".into());
    assert!(matches!(
        rig.call("a", Request::Review(verdict.clone())),
        Err(Error::TaskNotHeld { .. })
    ));
    assert!(matches!(rig.read(Read::dense("w").kept()), Err(Error::NothingKept { .. })));
    rig.call("b", Request::Review(verdict)).unwrap();
    let next = Task { stage: 1, index: 0 };
    assert_eq!(
        granted(&mut rig, waiting),
        Assignment::Train { task: next, state: (*b"second").into() }
    );

    rig.call("a", Request::Push(push("a", 1, 1, 1.0).task(next))).unwrap();
    assert_eq!((rig.values(Read::dense("w").kept()), rig.weight()), (vec![-1.0], (-2.0, 2)));
}

#[test]
fn one_worker_can_fill_every_slot_of_a_sync_step() {
    let mut rig = job(Consistency::sync(2), 3);
    lease(&mut rig, "a", &[]);
    let held = do_task(&mut rig, "a", 0, 0, 2.0);
    assert_eq!(lease(&mut rig, "a", &[0]), 1);
    let idle = ask(&mut rig, "b", &[]);
    assert!(rig.is_held(idle) && rig.is_held(held), "task 2 belongs to the next step");

    do_task(&mut rig, "a", 1, 1, 4.0);
    assert_eq!(rig.weight(), (-3.0, 1));
    assert!(matches!(granted(&mut rig, idle), Assignment::Train { task, .. } if task.index == 2));
}

#[test]
fn stopping_a_job_discards_the_open_step_and_tells_everyone_why() {
    let mut rig = job(Consistency::sync(2), 2);
    lease(&mut rig, "a", &[]);
    lease(&mut rig, "b", &[]);
    let held = [do_task(&mut rig, "a", 0, 0, 2.0), ask(&mut rig, "a", &[0])];
    rig.call("b", Request::StopJob { cause: "out of ink".into() }).unwrap();
    rig.call("b", Request::Leave).unwrap();
    for receipt in held {
        assert_eq!(
            rig.take(receipt).unwrap_err().to_string(),
            r#"worker "b" stopped the job: out of ink"#
        );
    }
    assert_eq!(rig.weight(), (0.0, 0));
}

#[test]
fn waiting_for_a_task_ends_by_naming_its_holder() {
    let mut rig = job(Consistency::Async, 1);
    lease(&mut rig, "a", &[]);
    let waiting = ask(&mut rig, "b", &[]);
    rig.pass(TIMEOUT);
    assert!(rig.take(waiting).unwrap_err().to_string().contains(r#"for worker "a""#));
}

#[test]
fn only_the_same_terms_attach_to_a_running_job() {
    let mut rig = job(Consistency::Async, 1);
    rig.call("b", Request::StartJob(JobSpec::new("job", 1, []))).unwrap();
    assert!(matches!(
        rig.call("b", Request::StartJob(JobSpec::new("other", 1, []))),
        Err(Error::JobConflict { .. })
    ));
}

#[test]
fn a_slow_worker_of_an_earlier_job_learns_of_its_end_and_leaves_the_next_alone() {
    let mut rig = job(Consistency::Async, 2);
    lease(&mut rig, "b", &[]);
    rig.call("a", Request::StopJob { cause: "enough".into() }).unwrap();
    rig.call("a", Request::StartJob(JobSpec::new("next", 1, []))).unwrap();
    lease(&mut rig, "a", &[]);

    for receipt in [do_task(&mut rig, "b", 0, 0, 1.0), ask(&mut rig, "b", &[])] {
        assert!(matches!(rig.take(receipt), Err(Error::JobStopped { .. })));
    }
    rig.call("b", Request::StopJob { cause: "me too".into() }).unwrap();
    rig.guest(Request::StopJob { cause: "a stranger".into() }).unwrap_err();
    let applied = do_task(&mut rig, "a", 0, 0, 1.0);
    rig.take(applied).unwrap();
}

#[test]
fn async_workers_are_awaited_only_while_they_hold_up_another() {
    let mut rig = job(Consistency::Async, 1);
    lease(&mut rig, "a", &[]);
    assert_eq!(rig.stats().waiting_for, None);

    let idle = ask(&mut rig, "b", &[]);
    let waiting = rig.stats().waiting_for.unwrap();
    assert_eq!(
        (&waiting.workers[0].worker, &waiting.held_up[..]),
        (&"a".into(), &["b".into()][..])
    );
    do_task(&mut rig, "a", 0, 0, 1.0);
    assert!(matches!(granted(&mut rig, idle), Assignment::Review { .. }));
    assert_eq!(rig.stats().waiting_for, None);
}
