//! Row tables as a store: look-ups, edits, scans, expiry and the memory limit.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ps_core::*;

use crate::rig::{Rig, push, update};

/// Rows so wide that a few fill a slab. Every value of a row is the same.
const WIDTH: usize = 1 << 13;

fn rows(values: impl IntoIterator<Item = f32>) -> Vec<f32> {
    values.into_iter().flat_map(|value| std::iter::repeat_n(value, WIDTH)).collect()
}

fn table(optimizer: impl Into<Optimizer>) -> TableSpec {
    TableSpec::rows("rows", WIDTH, RowInit::Zeros, optimizer)
}

fn push_rows(rig: &mut Rig, keys: &[u64], gradient: f32) -> Result<Response> {
    rig.push_as_guest([update("rows", Gradients::rows(keys, rows(keys.iter().map(|_| gradient))))])
}

fn edit(rig: &mut Rig, edit: Edit) -> Result<Response> {
    rig.guest(Request::Edit(edit))
}

/// Every row that a scan gives, with `between` run after each page.
fn scan(rig: &mut Rig, limit: usize, mut between: impl FnMut(&mut Rig)) -> Vec<(u64, f32)> {
    let (mut found, mut cursor) = (Vec::new(), None);
    loop {
        let Ok(Response::Page(page)) = rig.guest(Request::Scan(Scan::new("rows", cursor, limit)))
        else {
            panic!()
        };
        assert!(page.keys.len() <= limit);
        found.extend(page.keys.iter().copied().zip(
            page.values.as_slice::<f32>().unwrap().iter().copied().skip(WIDTH - 1).step_by(WIDTH),
        ));
        between(rig);
        cursor = page.next;
        if cursor.is_none() {
            found.sort_by_key(|(key, _)| *key);
            return found;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn pushes_assignments_deletions_and_expiry_follow_a_plain_map(
        expiry in prop::option::of(1..6_u64),
        operations in prop::collection::vec((0..3, prop::collection::btree_set(0..60_u64, 0..25)), 1..25),
    ) {
        let mut rig = Rig::new(Consistency::Async, &[]);
        rig.create(expiry.map_or(table(Sgd::new(1.0)), |versions| table(Sgd::new(1.0)).expire_after(versions)));
        let mut expected = BTreeMap::<u64, (f32, u64)>::new();
        for (version, (kind, keys)) in (1..).zip(operations) {
            let keys: Vec<_> = keys.into_iter().collect();
            match kind {
                0 => push_rows(&mut rig, &keys, -1.0),
                1 => edit(&mut rig, Edit::assign_rows("rows", keys.clone(), rows(keys.iter().map(|&key| key as f32)))),
                _ => edit(&mut rig, Edit::delete_rows("rows", keys.clone())),
            }.unwrap();
            for key in keys {
                let old = expected.remove(&key).map_or(0.0, |(value, _)| value);
                expected.extend([old + 1.0, key as f32].get(kind as usize).map(|&value| (key, (value, version))));
            }
            expected.retain(|_, (_, written)| version - *written < expiry.unwrap_or(u64::MAX));

            let found = rig.read(Read::lookup("rows", (0..60).collect::<Vec<_>>())).unwrap();
            prop_assert!(found.found.into_iter().eq((0..60).map(|key| expected.contains_key(&key))));
            prop_assert_eq!((found.version.count(), rig.stats().tables[1].rows), (version, expected.len() as u64));
        }
        let expected: Vec<_> = expected.into_iter().map(|(key, (value, _))| (key, value)).collect();
        prop_assert_eq!(scan(&mut rig, 4, |_| ()), expected);
    }
}

#[test]
fn a_scan_misses_no_row_while_others_come_and_go() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(table(Sgd::new(1.0)));
    push_rows(&mut rig, &(0..100).collect::<Vec<_>>(), 1.0).unwrap();
    let mut odd = (1..100).step_by(2);
    let found = scan(&mut rig, 3, |rig| {
        let doomed: Vec<u64> = odd.by_ref().take(2).collect();
        push_rows(rig, &doomed.iter().map(|key| key + 1000).take(1).collect::<Vec<_>>(), 1.0)
            .unwrap();
        edit(rig, Edit::delete_rows("rows", doomed)).unwrap();
    });
    assert!((0..100).step_by(2).all(|key| found.contains(&(key, -1.0))));
}

#[test]
fn assigning_gives_fresh_optimizer_state() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(table(Adagrad::new(1.0)));
    rig.create(TableSpec::dense("dense", vec![0.0_f32], Adam::new(1.0).epsilon(1e-20)));
    for gradient in [50.0, 1.0] {
        edit(&mut rig, Edit::assign_rows("rows", [7], rows([5.0]))).unwrap();
        edit(&mut rig, Edit::assign("dense", vec![5.0_f32])).unwrap();
        push_rows(&mut rig, &[7], gradient).unwrap();
        rig.push_as_guest([update("dense", vec![gradient])]).unwrap();
        assert_eq!(rig.values(Read::rows("rows", [7]))[0], 4.0);
        assert!((rig.values(Read::dense("dense"))[0] - 4.0).abs() < 1e-6);
    }
}

#[test]
fn a_bad_edit_changes_nothing() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(table(Sgd::new(1.0)));
    for bad in [
        Edit::assign_rows("rows", [1, 1], rows([1.0, 2.0])),
        Edit::assign_rows("rows", [1, 2], rows([1.0, f32::NAN])),
        Edit::assign_rows("rows", [1, 2], rows([1.0])),
        Edit::assign("rows", rows([1.0])),
        Edit::delete_rows("w", [0]),
    ] {
        edit(&mut rig, bad).unwrap_err();
    }
    assert!(rig.stats().tables.iter().all(|table| table.version.count() == 0 && table.rows == 0));
}

#[test]
fn a_resent_edit_does_not_undo_what_came_after_it() {
    let mut rig = Rig::new(Consistency::sync(1), &["a"]);
    let mut assign = Edit::assign("w", vec![5.0_f32]);
    assign.id = Some(PushId { sequence: 0, answered_below: 0 });
    rig.call("a", Request::Edit(assign.clone())).unwrap();
    // An edit does not make a sync gradient late.
    rig.call("a", Request::Push(push("a", 1, 0, 1.0))).unwrap();
    assert!(
        matches!(rig.call("a", Request::Edit(assign)), Ok(Response::Version(version)) if version.count() == 1)
    );
    assert_eq!(rig.weight(), (4.0, 2));
}

#[test]
fn the_memory_limit_refuses_cleanly_and_deleting_makes_room() {
    // Rows count an eighth more, for the room that they grow into.
    let ten_rows = 10 * 4 * WIDTH as u64 / 8 * 9 + 24_000;
    let mut rig =
        Rig::with_limits(Consistency::Async, Limits::default().memory_bytes(ten_rows), &[]);
    rig.create(table(Sgd::new(1.0)));
    let empty = rig.stats().memory_bytes;
    for _ in 0..20 {
        push_rows(&mut rig, &[0, 1, 2, 3, 4], 1.0).unwrap();
    }
    push_rows(&mut rig, &[5, 6, 7], 1.0).unwrap();

    let too_much = [
        push_rows(&mut rig, &[8, 9, 10], 1.0),
        edit(&mut rig, Edit::assign_rows("rows", [8, 9, 10], rows([0.0; 3]))),
        rig.guest(Request::CreateTable(TableSpec::dense("big", rows([0.0]), Adam::default()))),
    ];
    assert!(too_much.iter().all(|answer| matches!(answer, Err(Error::OutOfMemory { .. }))));
    assert_eq!(rig.stats().tables[1].rows, 8);

    edit(&mut rig, Edit::delete_rows("rows", (0..8).collect::<Vec<_>>())).unwrap();
    assert_eq!(rig.stats().memory_bytes, empty);
    push_rows(&mut rig, &[8, 9, 10], 1.0).unwrap();
}
