//! What a push costs the device.

use ps_coordinator::ParameterServer;
use ps_gpu::*;

use crate::rig::{INIT, join, noise, start};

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
fn a_row_table_that_is_cleared_gives_its_memory_back() {
    let gpu = gpu!();
    let client = join(&start(&gpu, ParameterServer::builder()));
    let allocated = |table: usize| {
        client.create(TableSpec::rows(table, 1024, INIT, Sgd::default())).unwrap();
        client.assign_rows(table, (0..1024).collect::<Vec<u64>>(), noise(0, 1 << 20)).unwrap();
        client.clear(table).unwrap();
        client.pull_rows(table, [0]).unwrap();
        gpu.finish().unwrap();
        gpu.device().generate_allocator_report().map_or(0, |report| report.total_allocated_bytes)
    };
    let [.., middle, _, _, last] = [0, 1, 2, 3, 4, 5].map(allocated);
    assert!(last < middle + (1 << 20), "{middle} {last}");
}
