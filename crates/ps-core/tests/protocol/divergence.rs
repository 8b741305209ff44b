//! Rows whose step would not have been finite.

use ps_core::*;

use crate::rig::{Rig, update};

fn push(rig: &mut Rig, keys: &[u64], gradient: f32) {
    rig.push_as_guest([update("rows", Gradients::rows(keys, vec![gradient; keys.len()]))]).unwrap();
}

/// The keys that a scan lists, which must agree with the flag and the count.
fn diverged(rig: &mut Rig) -> Vec<u64> {
    let (mut keys, mut cursor) = (Vec::new(), None);
    while {
        let Ok(Response::Page(page)) =
            rig.guest(Request::Scan(Scan::new("rows", cursor, 2).only_diverged()))
        else {
            panic!()
        };
        keys.extend(page.keys);
        cursor = page.next;
        cursor.is_some()
    } {}
    keys.sort_unstable();
    assert_eq!(rig.read(Read::rows("rows", [0])).unwrap().diverged, !keys.is_empty());
    assert_eq!(rig.stats().tables[1].diverged, keys.len() as u64);
    keys
}

#[test]
fn a_row_has_diverged_until_it_is_assigned_deleted_or_expired() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(TableSpec::rows("rows", 1, RowInit::Zeros, Adagrad::default()).expire_after(20));
    push(&mut rig, &(0..100).collect::<Vec<_>>(), 1.0);
    // The fourth square makes their sum infinite.
    (0..4).for_each(|_| push(&mut rig, &(90..100).collect::<Vec<_>>(), 1e19));
    assert!(diverged(&mut rig).into_iter().eq(90..100));

    // Deleting other rows moves these to other slots.
    rig.guest(Request::Edit(Edit::delete_rows("rows", (1..80).chain(90..95).collect::<Vec<_>>())))
        .unwrap();
    rig.guest(Request::Edit(Edit::assign_rows("rows", [95, 96], vec![0.0_f32; 2]))).unwrap();
    assert_eq!(diverged(&mut rig), [97, 98, 99]);
    (0..20).for_each(|_| push(&mut rig, &[99], 1.0));
    assert_eq!(diverged(&mut rig), [99]);
    rig.guest(Request::Edit(Edit::clear("rows"))).unwrap();
    assert_eq!(diverged(&mut rig), [0_u64; 0]);
}
