//! What a push costs the device.

use ps_coordinator::ParameterServer;
use ps_gpu::*;

use crate::rig::{INIT, join, noise, start, values};

#[test]
fn in_steady_state_a_push_of_many_tables_is_one_submission_a_shard_and_nothing_else() {
    let gpu = gpu!();
    let client = join(&start(&gpu, ParameterServer::builder().shards(2)));
    for table in 0..50 {
        client.create(TableSpec::dense(table, noise(0, 100), Adam::default())).unwrap();
    }
    client.create(TableSpec::rows("rows", 8, INIT, Adam::default())).unwrap();
    let push = |_| {
        let rows =
            client.update("rows", Gradients::rows([1, 2, 3, 4], noise(1, 32)), Version::new(0));
        let dense = (0..50).map(|table| client.update(table, noise(1, 100), Version::new(0)));
        client.start_push(Push::new(client.step(), dense.chain([rows]))).wait().unwrap();
    };
    (0..3).for_each(push);
    let before = gpu.activity();
    (0..10).for_each(push);
    let after = gpu.activity();
    assert_eq!((after.buffers, after.downloads), (before.buffers, before.downloads));
    assert_eq!(after.submissions - before.submissions, 10 * 2);
}

#[test]
fn a_submission_has_a_bounded_number_of_passes() {
    const TABLES: usize = 1500;
    let gpu = gpu!();
    let client = join(&start(&gpu, ParameterServer::builder()));
    for table in 0..TABLES {
        client.create(TableSpec::rows(table, 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
        client.assign_rows(table, [5], vec![table as f32]).unwrap();
    }
    // Each table's gather is a pass of its own, since a copy follows it.
    let reads = (0..TABLES).map(|table| Read::rows(table, [5]));
    let pulled = client.start_pull(Pull::new(reads)).wait().unwrap();
    let rows = pulled.weights.into_iter().flat_map(|weights| values(Ok(weights)));
    assert!(rows.eq((0..TABLES).map(|table| table as f32)));
    assert!((2..=256).contains(&gpu.activity().most_passes), "{:?}", gpu.activity());
}
