//! What a restart brings back.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use ps_coordinator::*;
use ps_worker::Client;

use crate::history::{member, requests, send_all, view, views};
use crate::memory_disk::MemoryDisk;
use crate::{call, start, storage};

#[test]
fn a_run_goes_on_to_the_same_bits_on_any_number_of_shards() {
    let requests = requests(100_001);
    let expected = views(&requests).pop().unwrap();
    for has_journal in [false, true] {
        let mut disk = MemoryDisk::default();
        for (part, shards) in requests.chunks(2).zip([3, 1, 2, 5].into_iter().cycle()) {
            let server = start(storage(&disk).journal(has_journal), shards).unwrap();
            send_all(&server, part);
            if !has_journal {
                server.checkpoint().unwrap();
            }
            disk = disk.after_power_cut(0);
        }
        assert_eq!(view(&start(storage(&disk), 2).unwrap()), expected);
    }
}

#[test]
fn a_checkpoint_is_one_cut_while_pushes_go_on_within_any_budget() {
    const LEN: usize = 300_000;
    for copy_bytes in [1, 1 << 30] {
        let (disk, is_done) = (MemoryDisk::default(), AtomicBool::new(false));
        let client =
            Client::join(start(storage(&disk).copy_bytes(copy_bytes), 3).unwrap(), "a").unwrap();
        client.create(TableSpec::dense("dense", vec![0.0_f32; LEN], Sgd::new(1.0))).unwrap();
        client.create(TableSpec::rows("rows", 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
        let keys: Vec<u64> = (0..100).collect();
        let push = || {
            let gradients = [
                ("dense", vec![-1.0_f32; LEN].into()),
                ("rows", Gradients::rows(keys.clone(), vec![-1.0_f32; 100])),
            ];
            let updates =
                gradients.map(|(table, values)| client.update(table, values, Version::new(0)));
            client.start_push(Push::new(client.step(), updates)).wait().unwrap();
        };
        let cuts: Vec<_> = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    push()
                }
            });
            let cuts = (0..8)
                .map(|_| client.checkpoint().map(|checkpoint| (checkpoint.step, disk.copy())))
                .collect();
            is_done.store(true, Relaxed);
            cuts
        });
        for (step, disk) in cuts.into_iter().map(Result::unwrap) {
            let reader = Client::reader(start(storage(&disk), 2).unwrap()).unwrap();
            for weights in
                [reader.pull("dense"), reader.pull_rows("rows", keys.clone())].map(Result::unwrap)
            {
                assert!(
                    weights
                        .values
                        .as_slice::<f32>()
                        .unwrap()
                        .iter()
                        .all(|&value| value == step.0 as f32)
                );
            }
        }
    }
}

#[test]
fn a_version_of_an_earlier_run_counts_only_as_far_as_that_was_restored() {
    let disk = MemoryDisk::default();
    let client = Client::join(start(storage(&disk), 1).unwrap(), "a").unwrap();
    let saved = client.create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))).unwrap();
    client.checkpoint().unwrap();
    let lost = client.push("w", vec![1.0_f32], &saved).unwrap();

    let client = Client::join(start(storage(&disk.copy()), 1).unwrap(), "a").unwrap();
    assert_eq!(client.push("w", vec![1.0_f32], &saved).unwrap().count(), lost.count());
    assert!(matches!(client.push("w", vec![1.0_f32], lost), Err(Error::ForeignVersion { .. })));
}

#[test]
fn rounds_come_back_with_their_number_their_merge_and_their_outer_momentum() {
    let rounds = Rounds::new(3, Merge::diloco().strategy(AveragingStrategy::Median)).max_rounds(4);
    let round = |server: &std::sync::Arc<ParameterServer>| {
        let nodes = [0, 1, 2].map(|node| Client::join(server.clone(), node).unwrap());
        let version = nodes[0]
            .create(TableSpec::dense("w", vec![0.0_f32], Rounds::plain_optimizer()))
            .unwrap();
        let push = |(node, change): (&Client, f32)| {
            node.start_push(Push::new(node.step(), [node.update("w", vec![change], &version)]))
        };
        nodes
            .iter()
            .zip([1.0, 2.0, 90.0])
            .map(push)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|ticket| drop(ticket.wait().unwrap()));
        (view(server), nodes[0].try_lease().unwrap())
    };
    let builder = ParameterServer::builder().consistency(rounds);
    let (plain, mut disk) = (builder.clone().start().unwrap().into(), MemoryDisk::default());
    for _ in 0..4 {
        let server = builder.clone().storage(storage(&disk).journal(true)).start().unwrap().into();
        assert_eq!(round(&server), round(&plain));
        disk = disk.after_power_cut(0);
    }
}

#[test]
fn the_timer_and_the_journals_growth_bring_checkpoints_which_bound_the_folder() {
    let triggers: [fn(Storage) -> Storage; 2] = [
        |storage| storage.interval(Duration::from_millis(1)),
        |storage| storage.journal_bytes(2000),
    ];
    for trigger in triggers {
        let disk = MemoryDisk::default();
        let client =
            Client::join(start(trigger(storage(&disk).journal(true)), 1).unwrap(), "a").unwrap();
        let version = client.create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))).unwrap();
        let names = || {
            disk.copy()
                .files("/store")
                .into_keys()
                .map(|path| path.display().to_string())
                .collect::<Vec<_>>()
        };
        while !names()
            .iter()
            .any(|name| name.as_str() > "/store/checkpoint-00000010" && name.contains("checkpoint"))
        {
            client.push("w", vec![1.0_f32], &version).unwrap();
        }
        client.leave().unwrap();
        drop(client);
        let count = |part| names().iter().filter(|name| name.contains(part)).count();
        assert_eq!((count("manifest"), count("from-")), (2, 1), "{:?}", names());
    }
}

#[test]
fn a_checkpoint_is_written_only_if_something_has_changed_and_at_the_end() {
    let (disk, requests) = (MemoryDisk::default(), requests(5));
    let server = start(storage(&disk), 1).unwrap();
    send_all(&server, &requests[..7]);
    assert_eq!(server.checkpoint().unwrap(), server.checkpoint().unwrap());
    call(&server, &member(), requests[7].clone()).unwrap();
    drop(server);
    let recovery = start(storage(&disk), 1).unwrap().recovery().unwrap().clone();
    assert_eq!((recovery.checkpoint, recovery.checkpoint_step), (Some(2), Step(2)));

    let without = ParameterServer::builder().start().unwrap();
    assert!(without.checkpoint().unwrap_err().to_string().contains("no folder"));
}

#[test]
fn two_servers_cannot_share_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let storage = || Storage::new(folder.path().join("deep/inside"));
    let first = start(storage(), 1).unwrap();
    assert!(matches!(start(storage(), 1), Err(Error::File { fault: FileFault::Locked, .. })));
    drop(first);
    drop(start(storage(), 1).unwrap());
    fs::write(folder.path().join("file"), "").unwrap();
    assert!(matches!(start(Storage::new(folder.path().join("file")), 1), Err(Error::File { .. })));
}

#[test]
fn a_server_that_keeps_crashing_still_bounds_its_journal() {
    let mut disk = MemoryDisk::default();
    for part in requests(5).chunks(1).filter(|part| !matches!(part, [Request::Checkpoint])) {
        let server = start(storage(&disk).journal(true), 1).unwrap();
        send_all(&server, part);
        disk = disk.copy();
    }
    let _server = start(storage(&disk).journal(true).journal_bytes(2000), 1).unwrap();
    let has_checkpoint =
        || disk.copy().files("/store").keys().any(|path| path.ends_with("manifest.json"));
    assert!((0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        has_checkpoint()
    }));
}

#[test]
fn opening_a_folder_rotates_nothing_and_a_checkpoint_that_was_moved_away_is_written_again() {
    let disk = MemoryDisk::default();
    let server = start(storage(&disk), 1).unwrap();
    send_all(&server, &requests(5)[..9]);
    storage::Disk::remove(&disk, "/store/checkpoint-00000001".as_ref()).unwrap();
    drop(server);
    let before = disk.files("/store");
    assert_eq!(start(storage(&disk), 1).unwrap().stats().unwrap().version, 2);
    assert_eq!(disk.files("/store"), before);
}

#[test]
fn log_positions_count_the_records_of_every_run() {
    let disk = MemoryDisk::default();
    let run = |names: &[&str]| {
        let server = start(storage(&disk).journal(true), 2).unwrap();
        for name in names {
            server.create(TableSpec::dense(*name, vec![1.0_f32], Sgd::new(1.0))).unwrap();
        }
        let LogPositions { decided, durable, applied, .. } = server.log_positions();
        [decided, durable, applied]
    };
    // Each run's start is a record too.
    assert_eq!(run(&["a", "b"]), [3; 3]);
    assert_eq!(run(&["c"]), [5; 3]);
}

#[test]
fn resharding_a_crashed_folder_leaves_its_journal_whole() {
    let root = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|name| root.path().join(name));
    let run = |name: &str| {
        let server = start(Storage::new(&old).keep(9), 1).unwrap();
        server.create(TableSpec::dense(name, vec![1.0_f32], Sgd::new(1.0))).unwrap();
        server.stats().unwrap().tables.len()
    };
    let lose =
        |number: u64| std::fs::remove_dir_all(old.join(format!("checkpoint-{number:08}"))).unwrap();
    run("a");
    run("b");
    lose(2);
    storage::reshard(&[&old], &[&new]).unwrap();
    run("c");
    lose(3);
    lose(2);
    assert_eq!(run("d"), 4);
}
