//! Diverged rows on a device, and through checkpoints on either backend.

use std::sync::Arc;

use ps_coordinator::{ParameterServer, Storage};
use ps_gpu::*;

use crate::rig::{join, start};

#[test]
fn diverged_rows_are_known_until_they_are_repaired_whatever_restarts_come_between() {
    let (gpu, folder) = (gpu!(), tempfile::tempdir().unwrap());
    let builder = |shards| ParameterServer::builder().shards(shards).storage(Storage::new(&folder));
    let client = join(&start(&gpu, builder(2)));
    // So wide that the rows take several of the device's buffers.
    let width = 4096;
    client.create(TableSpec::rows("rows", width, RowInit::Zeros, Adagrad::default())).unwrap();
    let push = |keys: Vec<u64>, gradient: f32| {
        client
            .push_rows("rows", keys.clone(), vec![gradient; width * keys.len()], Version::new(0))
            .unwrap();
    };
    push((0..200).collect(), 1.0);
    (0..4).for_each(|_| push(vec![3, 40, 41, 150, 198, 199], 1e19));
    // The host has not heard of them yet. A new row takes the place of the deleted one.
    client.delete_rows("rows", [40]).unwrap();
    push((200..210).collect(), 1.0);
    client.assign_rows("rows", [41], vec![0.0_f32; width]).unwrap();
    assert_eq!(client.diverged_rows("rows").unwrap(), [3, 150, 198, 199]);
    client.assign_rows("rows", [150], vec![0.0_f32; width]).unwrap();
    assert_eq!(client.stats().unwrap().tables[0].diverged, 3);
    client.checkpoint().unwrap();
    drop(client);

    let client = join(&Arc::new(builder(3).start().unwrap()));
    client.delete_rows("rows", [198]).unwrap();
    assert_eq!(client.diverged_rows("rows").unwrap(), [3, 199]);
    drop(client);

    let client = join(&start(&gpu, builder(1)));
    assert_eq!(client.diverged_rows("rows").unwrap(), [3, 199]);
    client.delete_rows("rows", [3, 199]).unwrap();
    assert!(!client.pull_rows("rows", [0]).unwrap().diverged);
}
