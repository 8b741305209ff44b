//! Admission, eviction, expiry and 16-bit rows give the same rows on any shards, on disk, and after any restart.

use std::sync::Arc;

use ps_coordinator::*;
use ps_worker::Client;

use crate::history::noise;
use crate::memory_disk::MemoryDisk;
use crate::{guest, push_noise, rows_of, start_within, storage};

const WIDTH: usize = 33;
const STEPS: u64 = 60;

fn policies() -> [(&'static str, TableSpec); 7] {
    let init = RowInit::Normal { deviation: 0.1, seed: 3 };
    let table = || TableSpec::rows("t", WIDTH, init, Adagrad::new(0.1));
    let all = table().admit_after(2).max_rows(8200).evict(Eviction::Lfu).expire_after(25);
    [
        ("none", table()),
        ("admission", table().admit_after(3)),
        ("LRU in one partition", table().max_rows(3000)),
        ("LFU in four partitions", table().max_rows(16_400).evict(Eviction::Lfu)),
        ("expiry", table().expire_after(7)),
        ("float16", table().dtype(RowDType::Float16)),
        ("all", all.dtype(RowDType::BFloat16)),
    ]
}

/// Skewed keys, so that some recur and most do not.
fn keys(step: u64, len: u64) -> Vec<u64> {
    let mut keys: Vec<_> = (0..len)
        .map(|index| seed::derive(step, index))
        .map(|draw| (draw >> 8) % (2000 << (draw % 7)))
        .collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

fn take_step(client: &Client, step: u64, alters: bool) {
    let alter = |alteration| client.alter("t", alteration);
    let change = Alteration::default();
    match step {
        11 | 47 => client.delete_rows("t", keys(step, 500)).map(drop),
        17 => {
            let keys = keys(step, 500);
            client.assign_rows("t", keys.clone(), noise(step, keys.len() * WIDTH)).map(drop)
        }
        20 => client.snapshot("early"),
        26 => client.restore("early"),
        31 if alters => alter(change.max_rows(9000).evict(Eviction::Lfu).expire_after(12)),
        38 if alters => alter(change.admit_after(2).dtype(RowDType::BFloat16)),
        51 if alters => alter(change.max_rows(None).admit_after(None).dtype(None)),
        _ => push_noise(client, "t", WIDTH, keys(step, 2500), step).map(drop),
    }
    .unwrap();
}

/// Runs all steps. Every few, the server is killed and restarts with other shards, sometimes soon after a checkpoint.
fn through_crashes(table: &TableSpec, memory: u64, alters: bool, expected: &Client) {
    let mut disk = MemoryDisk::default();
    let open = |disk: &MemoryDisk, shards| {
        guest(&start_within(memory, storage(disk).journal(true), shards).unwrap())
    };
    let (mut client, mut was_on_disk) = (open(&disk, 5), false);
    client.create(table.clone()).unwrap();
    for step in 0..STEPS {
        take_step(&client, step, alters);
        // Pulls move rows between memory and disk, and change no result.
        client.pull_rows("t", keys(!step, 1000)).unwrap();
        let stats = client.stats().unwrap().tables.remove(0);
        assert!(stats.rows <= stats.options.max_rows.unwrap_or(u64::MAX));
        was_on_disk |= stats.disk_bytes > 0;
        if step % 4 == 1 && step > 12 {
            client.checkpoint().unwrap();
        }
        if step % 11 == 10 {
            disk = disk.copy();
            client = open(&disk, 1 + step as usize % 5);
        }
    }
    assert!(rows_of(&client) == rows_of(expected), "{table:?}, {memory} bytes");
    assert_eq!(was_on_disk, memory < u64::MAX, "{table:?}");
}

fn on_one_shard(table: &TableSpec, alters: bool) -> Client {
    let client = guest(&Arc::new(ParameterServer::builder().shards(1).start().unwrap()));
    client.create(table.clone()).unwrap();
    (0..STEPS).for_each(|step| take_step(&client, step, alters));
    client
}

#[test]
fn every_policy_gives_the_same_rows_on_any_shards_and_through_restarts() {
    for (name, table) in policies() {
        let expected = on_one_shard(&table, false);
        let stats = expected.stats().unwrap().tables.remove(0);
        assert_eq!(stats.evicted > 0, table.options().max_rows.is_some(), "{name}");
        through_crashes(&table, u64::MAX, false, &expected);
    }
}

#[test]
fn so_it_does_when_most_rows_are_on_disk() {
    let [none, _, _, lfu, _, _, all] = policies().map(|(_, table)| table);
    for (table, kib) in [(none, 3000), (lfu, 1500), (all, 9300)] {
        through_crashes(&table, kib << 10, false, &on_one_shard(&table, false));
    }
}

#[test]
fn so_it_does_when_the_policies_are_altered_on_the_way() {
    let [(_, none), .., (_, all)] = policies();
    through_crashes(&all, u64::MAX, true, &on_one_shard(&all, true));
    through_crashes(&none, 11 << 20, true, &on_one_shard(&none, true));
}
