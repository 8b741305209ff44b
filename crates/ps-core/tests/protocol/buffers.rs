//! Tables that are merged, and never optimized.

use ps_core::*;

use crate::rig::{Rig, push, update};

fn with_buffers(consistency: Consistency, members: &[&str]) -> Rig {
    let mut rig = Rig::new(consistency, members);
    rig.create(TableSpec::buffer("variance", vec![1.0_f32, 0.1]));
    rig.create(TableSpec::buffer("batches", Tensor::from(vec![5_i64]).reshape([]).unwrap()));
    rig
}

fn batches(rig: &mut Rig) -> i64 {
    let values = rig.read(Read::dense("batches")).unwrap().values;
    assert!(values.shape().is_empty());
    values.as_slice().unwrap()[0]
}

#[test]
fn an_async_push_replaces_floats_and_only_raises_counters() {
    let mut rig = with_buffers(Consistency::Async, &[]);
    for (count, expected) in [(3_i64, 5), (i64::MAX, i64::MAX)] {
        rig.push_as_guest([update("variance", vec![7.0_f32, 8.0]), update("batches", vec![count])])
            .unwrap();
        assert_eq!(
            (rig.values(Read::dense("variance")), batches(&mut rig)),
            (vec![7.0, 8.0], expected)
        );
    }
}

#[test]
fn a_sync_step_takes_the_weighted_mean_of_those_who_sent_the_buffer() {
    let mut rig = with_buffers(Consistency::sync(3), &["a", "b", "c"]);
    for (name, weight, variance, count) in [("a", 1.0, 2.0_f32, 9_i64), ("b", 3.0, 6.0, 7)] {
        let mut push = push(name, 0, 0, 0.0).weight(weight);
        let updates =
            [("variance", Gradients::from(vec![variance, 0.1])), ("batches", vec![count].into())];
        push.updates.extend(updates.map(|(table, values)| {
            GradientUpdate::new(name, table, values, Step(0), Version::new(0))
        }));
        rig.send(name, Request::Push(push));
    }
    rig.call("c", Request::Push(push("c", 0, 0, 0.0).weight(100.0))).unwrap();
    assert_eq!((rig.values(Read::dense("variance")), batches(&mut rig)), (vec![5.0, 0.1], 9));
}

#[test]
fn integers_cannot_be_optimized() {
    let table = TableSpec::dense("counts", vec![1_i64], Sgd::default());
    assert!(matches!(
        Rig::new(Consistency::Async, &[]).guest(Request::CreateTable(table)),
        Err(Error::Invalid { .. })
    ));
}
