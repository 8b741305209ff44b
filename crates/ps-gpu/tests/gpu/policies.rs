//! Admission and eviction on a GPU server, and what it refuses.

use ps_coordinator::{ParameterServer, Storage};
use ps_core::advanced::Backend;
use ps_gpu::*;

use crate::rig::{INIT, assert_agrees, join, noise, start, values};

#[test]
fn a_gpu_admits_and_evicts_the_same_rows_as_the_cpu() {
    let gpu = gpu!();
    for policy in [Eviction::Lru, Eviction::Lfu] {
        let server = start(&gpu, ParameterServer::builder().shards(2));
        assert_agrees("policies", &server, |server| {
            let (client, table) = (join(server), TableSpec::rows("t", 3, INIT, Adam::new(0.1)));
            client.create(table.admit_after(2).max_rows(40).evict(policy)).unwrap();
            for step in 0..30 {
                if step == 20 {
                    client.alter("t", Alteration::default().max_rows(25)).unwrap();
                }
                let keys: Vec<_> = (0..30).map(|index| seed::derive(step, index) % 100).collect();
                let version = client.pull_rows("t", []).unwrap().version;
                client.push_rows("t", keys, noise(step, 90), version).unwrap();
            }
            assert_eq!(client.stats().unwrap().tables[0].rows, 25);
            values(client.pull_rows("t", (0..100).collect::<Vec<u64>>()))
        });
    }
}

#[test]
fn a_gpu_refuses_16_bit_rows_by_name_and_does_not_spill() {
    let (gpu, folder) = (gpu!(), tempfile::tempdir().unwrap());
    let staging = gpu.backend(0).unwrap().capabilities().staging_bytes;
    let limits = Limits::default().memory_bytes(staging + (4 << 20));
    let builder = ParameterServer::builder().shards(1).limits(limits);
    let client = join(&start(&gpu, builder.storage(Storage::new(&folder))));
    let table = || TableSpec::rows("t", 64, INIT, Sgd::new(1.0));
    let refusal = client.create(table().dtype(RowDType::BFloat16)).unwrap_err();
    assert!(refusal.to_string().contains("bfloat16"), "{refusal}");

    client.create(table()).unwrap();
    let push = |page: u64| {
        let keys: Vec<_> = (1000 * page..1000 * (page + 1)).collect();
        client.push_rows("t", keys, noise(page, 64_000), Version::new(0)).err()
    };
    assert!(matches!((0..40).find_map(push), Some(Error::OutOfMemory { .. })));
    assert_eq!(client.stats().unwrap().tables[0].disk_bytes, 0);
}
