//! What the memory limit counts, beside what the allocator has really handed out.

use ps_core::*;

use crate::rig::{Rig, update};

/// The bytes that `fill` leaves allocated must be counted, and not much more.
fn assert_counted(what: &str, shards: usize, fill: impl FnOnce(&mut Rig)) {
    let mut rig = Rig::with(&[], |config| config.shards = shards);
    // This leaves the shards' shared scratch space at its size.
    rig.create(TableSpec::rows("first", 1, RowInit::Zeros, Sgd::default()));
    push(&mut rig, "first", 1, 0..1000);
    let before = rig.stats().memory_bytes;
    let allocated = allocation_counter::measure(|| fill(&mut rig)).bytes_current as u64;
    let counted = rig.stats().memory_bytes - before;
    assert!(
        (allocated..3 * allocated).contains(&counted),
        "{what}, {shards} shards: {counted} counted, {allocated} allocated"
    );
}

fn push(rig: &mut Rig, table: &str, width: usize, keys: std::ops::Range<u64>) {
    let values = vec![1.0_f32; keys.clone().count() * width];
    rig.push_as_guest([update(table, Gradients::rows(keys.collect::<Vec<_>>(), values))]).unwrap();
}

#[test]
fn what_is_allocated_is_counted_and_a_small_table_is_small() {
    for shards in [1, 8] {
        for (width, rows, tables) in [(16, 32, 100), (1, 1000, 20), (700, 50, 10), (4, 30_000, 1)] {
            assert_counted(&format!("{rows} rows of {width}"), shards, |rig| {
                for name in (0..tables).map(|number| number.to_string()) {
                    rig.create(
                        TableSpec::rows(name.as_str(), width, RowInit::Zeros, Adam::default())
                            .expire_after(99),
                    );
                    (0..rows)
                        .step_by(500)
                        .for_each(|start| push(rig, &name, width, start..rows.min(start + 500)));
                }
            });
        }
        assert_counted("tensors", shards, |rig| {
            for len in [1, 100, 4097, 12_289, 70_000] {
                rig.create(TableSpec::dense(len, vec![0.0_f32; len], Adam::default()));
            }
        });
    }
}
