//! Row tables that a worker borrows, and returns with a run of tasks done.

use ps_core::advanced::{Borrow, Loan, Return, ReturnedRows};
use ps_core::*;

use crate::ledger::{do_task, job, lease, task};
use crate::rig::{Rig, update};

/// A job of 6 tasks, with a table of rows that are one weight and its sum of squares.
fn job_with_rows(consistency: Consistency) -> Rig {
    let mut rig = job(consistency, 6);
    rig.create(TableSpec::rows("rows", 1, RowInit::Zeros, Adagrad::new(1.0)));
    rig
}

fn borrow(rig: &mut Rig, name: &str, index: u64) -> Result<Loan> {
    let reads = vec![Read::rows("rows", [7, 8])];
    let Response::Lent(loan) =
        rig.call(name, Request::Borrow(Borrow { task: task(index), reads }))?
    else {
        panic!("no loan")
    };
    Ok(loan)
}

fn give_back(rig: &mut Rig, first: u64, tasks: u64, version: u64, records: &[f32]) -> Result<()> {
    let rows = ReturnedRows {
        table: "rows".into(),
        version: Version::new(version),
        keys: [7, 8].into(),
        records: records.to_vec().into(),
    };
    rig.call("a", Request::Return(Return { first: task(first), tasks, tables: vec![rows] }))
        .map(drop)
}

fn rows(rig: &mut Rig) -> (Vec<f32>, u64) {
    let weights = rig.read(Read::rows("rows", [7, 8])).unwrap();
    (weights.values.into_vec().unwrap(), weights.version.count())
}

const RECORDS: [f32; 4] = [1.0, 9.0, 2.0, 0.25];

#[test]
fn a_returned_run_sets_rows_and_optimizer_state_and_finishes_its_tasks() {
    let mut rig = job_with_rows(Consistency::Async);
    assert_eq!(lease(&mut rig, "a", &[]), 0);
    assert_eq!(borrow(&mut rig, "a", 0).unwrap().tasks, 6);
    give_back(&mut rig, 0, 4, 0, &RECORDS).unwrap();
    assert_eq!((rows(&mut rig), rig.stats().version), ((vec![1.0, 2.0], 4), 4));

    assert_eq!(lease(&mut rig, "a", &[]), 4);
    let loan = borrow(&mut rig, "a", 4).unwrap();
    assert_eq!((loan.tasks, loan.records[0].values.as_slice().unwrap()), (2, &RECORDS[..]));

    // Adagrad goes on from the returned sum of squares: 1 - 4 / sqrt(9 + 16).
    rig.push_as_guest([update("rows", Gradients::rows([7], vec![4.0_f32]))]).unwrap();
    assert!((rows(&mut rig).0[0] - 0.2).abs() < 1e-6);
}

#[test]
fn a_run_applies_once() {
    let mut rig = job_with_rows(Consistency::Async);
    lease(&mut rig, "a", &[]);
    give_back(&mut rig, 0, 2, 0, &RECORDS).unwrap();
    assert!(matches!(give_back(&mut rig, 0, 2, 2, &[5.0; 4]), Err(Error::TaskNotHeld { .. })));
    assert_eq!(rows(&mut rig), (vec![1.0, 2.0], 2));
}

#[test]
fn a_run_ends_before_a_task_that_is_held_or_done() {
    let mut rig = job_with_rows(Consistency::Async);
    assert_eq!([lease(&mut rig, "a", &[]), lease(&mut rig, "a", &[0])], [0, 1]);
    assert_eq!(lease(&mut rig, "b", &[]), 2);
    assert!(matches!(borrow(&mut rig, "b", 0), Err(Error::TaskNotHeld { .. })));
    assert!(matches!(give_back(&mut rig, 1, 2, 0, &RECORDS), Err(Error::TaskNotHeld { .. })));

    // The refused task is handed out again.
    do_task(&mut rig, "b", 0, 2, 1.0);
    assert_eq!(lease(&mut rig, "a", &[0]), 1);
    assert_eq!(borrow(&mut rig, "a", 1).unwrap().tasks, 1);
    assert_eq!(rows(&mut rig), (vec![0.0; 2], 0));
}

#[test]
fn a_run_never_overwrites_a_change_that_was_made_meanwhile() {
    let mut rig = job_with_rows(Consistency::Async);
    lease(&mut rig, "a", &[]);
    rig.push_as_guest([update("rows", Gradients::rows([8], vec![1.0_f32]))]).unwrap();
    let before = rows(&mut rig);
    assert!(matches!(give_back(&mut rig, 0, 3, 0, &RECORDS), Err(Error::TooStale { .. })));
    assert_eq!((rows(&mut rig), lease(&mut rig, "b", &[])), (before, 0));
}

#[test]
fn a_run_with_bad_values_or_no_tasks_changes_nothing() {
    let mut rig = job_with_rows(Consistency::Async);
    for (tasks, records) in [(1, &[1.0, f32::NAN, 2.0, 0.0][..]), (1, &[1.0, 2.0]), (0, &RECORDS)] {
        assert_eq!(lease(&mut rig, "a", &[]), 0);
        give_back(&mut rig, 0, tasks, 0, records).unwrap_err();
        assert_eq!(rows(&mut rig), (vec![0.0; 2], 0));
    }
}

#[test]
fn a_server_whose_steps_are_means_lends_nothing() {
    let mut rig = job_with_rows(Consistency::sync(2));
    lease(&mut rig, "a", &[]);
    assert!(borrow(&mut rig, "a", 0).unwrap_err().to_string().contains("the mean of 2 tasks"));
    give_back(&mut rig, 0, 1, 0, &RECORDS).unwrap_err();
}
