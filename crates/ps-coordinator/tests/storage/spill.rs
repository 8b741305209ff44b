//! The disk tier: what it counts, what it leaves behind, and what happens when the disk is full too.

use std::ops::Range;

use ps_coordinator::*;
use ps_worker::Client;

use crate::memory_disk::{MemoryDisk, Trouble};
use crate::{guest, push_noise, rows_of, start, start_within, storage};

const WIDTH: usize = 128;
const LIMIT: u64 = 2 << 20;

fn table() -> TableSpec {
    TableSpec::rows("t", WIDTH, RowInit::Zeros, Adagrad::new(0.1))
}

fn push(client: &Client, keys: Range<u64>) -> Result<Version> {
    push_noise(client, "t", WIDTH, keys.clone().collect(), keys.start)
}

/// A table of five times the limit.
fn fill(client: &Client) {
    client.create(table()).unwrap();
    (0..20).for_each(|page| _ = push(client, 512 * page..512 * (page + 1)).unwrap());
}

fn spill_files(disk: &MemoryDisk) -> usize {
    disk.files("/store").keys().filter(|path| path.to_str().unwrap().contains("spill")).count()
}

#[test]
fn hot_rows_come_to_stay_in_memory_and_the_statistics_say_so() {
    let disk = MemoryDisk::default();
    let client = guest(&start_within(LIMIT, storage(&disk), 2).unwrap());
    fill(&client);
    let stats = client.stats().unwrap();
    assert!(stats.memory_bytes <= LIMIT && stats.tables[0].disk_bytes >= 4 * LIMIT, "{stats:?}");

    let reads_for = |keys: Range<u64>| {
        let before = client.stats().unwrap().tables[0].disk_reads;
        client.pull_rows("t", keys.collect::<Vec<_>>()).unwrap();
        client.stats().unwrap().tables[0].disk_reads - before
    };
    assert_eq!([reads_for(3000..3300), reads_for(3000..3300)], [300, 0]);
    assert_eq!(client.stats().unwrap().tables[0].hit_rate, 0.5);

    assert_eq!(spill_files(&disk), 2);
    let after_a_crash = disk.copy();
    drop(start(storage(&after_a_crash), 1).unwrap());
    client.drop("t").unwrap();
    assert_eq!([&disk, &after_a_crash].map(spill_files), [0, 0]);
}

#[test]
fn a_snapshot_and_an_export_hold_a_table_that_is_larger_than_memory() {
    let (folder, plain) = (tempfile::tempdir().unwrap(), MemoryDisk::default());
    let client = guest(&start_within(LIMIT, storage(&MemoryDisk::default()), 2).unwrap());
    fill(&client);
    let before = rows_of(&client);
    client.snapshot("before").unwrap();
    client.export(&folder).unwrap();
    fill(&client);
    assert!(rows_of(&client) != before && client.stats().unwrap().memory_bytes <= LIMIT);
    client.restore("before").unwrap();
    assert!(rows_of(&client) == before);

    let other = guest(&start(storage(&plain), 1).unwrap());
    other.create(table()).unwrap();
    other.import(&folder).unwrap();
    assert!(rows_of(&other)[0].2 == before[0].2);
}

#[test]
fn with_a_full_disk_new_rows_are_refused_and_none_is_lost() {
    let disk = MemoryDisk::default();
    let [client, expected] = [(LIMIT, &disk), (u64::MAX, &MemoryDisk::default())]
        .map(|(memory, disk)| guest(&start_within(memory, storage(disk), 2).unwrap()));
    [&client, &expected].into_iter().for_each(fill);
    disk.plan(Some((disk.operations(), Trouble::Full)));
    let pages = (20..40).map(|page| 512 * page..512 * (page + 1));
    let refused = pages.into_iter().find(|keys| match push(&client, keys.clone()) {
        Ok(_) => push(&expected, keys.clone()).is_err(),
        Err(error) => matches!(error, Error::OutOfMemory { .. }),
    });
    assert!(rows_of(&client) == rows_of(&expected));

    disk.plan(None);
    client.pull_rows("t", (0..100).collect::<Vec<_>>()).unwrap();
    for client in [&client, &expected] {
        push(client, refused.clone().expect("memory is full")).unwrap();
    }
    assert!(rows_of(&client) == rows_of(&expected));
    assert!(client.stats().unwrap().memory_bytes <= LIMIT);
}

#[test]
fn a_snapshot_that_was_on_disk_takes_no_memory_after_a_restart() {
    let disk = MemoryDisk::default();
    let client = guest(&start_within(LIMIT, storage(&disk), 2).unwrap());
    client.create(table()).unwrap();
    push(&client, 0..800).unwrap();
    client.snapshot("early").unwrap();
    client.checkpoint().unwrap();
    let restarted = guest(&start_within(LIMIT, storage(&disk.copy()), 2).unwrap());
    let [before, after] = [client, restarted].map(|client| client.stats().unwrap().memory_bytes);
    assert!(after <= before, "{after} > {before}");
}
