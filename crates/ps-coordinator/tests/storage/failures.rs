//! A power cut, a full disk or a passing fault at each file operation of a short run.

use ps_coordinator::*;

use crate::history::{member, requests, requests_for_a_chain, send_all, view, views};
use crate::memory_disk::{MemoryDisk, Trouble};
use crate::{call, start, start_within, storage};

/// Sends requests until one fails, with a restart half-way. Returns how many were acknowledged, and
/// how many of those the latest checkpoint that was acknowledged holds.
fn run(memory: u64, storage: &Storage, requests: &[Request]) -> (usize, usize) {
    let (mut done, mut saved) = (0, 0);
    for half in requests.chunks(requests.len().div_ceil(2)) {
        let Ok(server) = start_within(memory, storage.clone(), 2) else { break };
        for request in half {
            match (request, call(&server, &member(), request.clone())) {
                (Request::Checkpoint, Ok(_)) => saved = done,
                // A checkpoint that fails leaves the server running.
                (_, Ok(_)) | (Request::Checkpoint, Err(Error::File { .. })) => {}
                (_, Err(error)) => {
                    assert!(
                        matches!(error, Error::Stopped { .. } | Error::OutOfMemory { .. }),
                        "{error}"
                    );
                    return (done, saved);
                }
            }
            done += 1;
        }
        if server.checkpoint().is_err() {
            break;
        }
        saved = done;
    }
    (done, saved)
}

/// Each failure is followed by as many different power cuts as there are `seeds`.
fn at_each_operation(requests: &[Request], has_journal: bool, memory: u64, seeds: &[u64]) {
    let (views, healthy) = (views(requests), MemoryDisk::default());
    assert_eq!(
        run(memory, &storage(&healthy).journal(has_journal), requests),
        (requests.len(), requests.len())
    );

    for trouble in [Trouble::PowerCut, Trouble::Full, Trouble::Once] {
        for operation in 0..=healthy.operations() {
            let disk = MemoryDisk::default();
            disk.plan(Some((operation, trouble)));
            let (done, saved) = run(memory, &storage(&disk).journal(has_journal), requests);
            for seed in seeds {
                let disk = disk.after_power_cut(seed * (operation + 1));
                let case = format!(
                    "{trouble:?} at operation {operation}, seed {seed}, after {done} requests"
                );
                let server = start_within(memory, storage(&disk).journal(has_journal), 1)
                    .unwrap_or_else(|error| panic!("{case}: {error}"));
                assert!(
                    server
                        .recovery()
                        .unwrap()
                        .warnings
                        .iter()
                        .all(|warning| warning.contains("never finished")),
                    "{case}"
                );
                let least = if has_journal { done } else { saved };
                assert!(views[least..views.len().min(done + 2)].contains(&view(&server)), "{case}");
                // Sending everything again applies just what is missing.
                send_all(&server, requests);
                assert!(views.last() == Some(&view(&server)), "{case}");
            }
        }
    }
}

#[test]
fn with_the_journal_all_acknowledged_work_survives() {
    at_each_operation(&requests(5), true, u64::MAX, &[0, 1, 2]);
}

#[test]
fn without_it_the_last_acknowledged_checkpoint_does() {
    at_each_operation(&requests(5), false, u64::MAX, &[0, 1, 2]);
}

#[test]
fn so_it_is_for_a_chain_its_compaction_and_rows_on_disk() {
    let (requests, disk) = (requests_for_a_chain(), MemoryDisk::default());
    let server = start_within(512 << 10, storage(&disk), 2).unwrap();
    send_all(&server, &requests);
    assert!(server.stats().unwrap().tables[0].disk_reads > 0);
    let [increment, compacted] = [9, 10].map(|number| {
        disk.files(format!("/store/checkpoint-{number:08}")).values().map(Vec::len).sum::<usize>()
    });
    assert!(increment < compacted / 10);

    at_each_operation(&requests, true, 512 << 10, &[1]);
    if std::env::var_os("PARAMSERVE_SEEDS").is_some() {
        at_each_operation(&requests, false, 512 << 10, &[0, 1, 2]);
    }
}

#[test]
fn a_failed_checkpoint_leaves_the_earlier_one_and_no_litter_and_the_next_succeeds() {
    let (disk, requests) = (MemoryDisk::default(), requests(5));
    let server = start(storage(&disk), 2).unwrap();
    send_all(&server, &requests);
    let before = disk.files("/store");
    disk.plan(Some((disk.operations() + 4, Trouble::Full)));
    assert!(matches!(server.checkpoint(), Err(Error::File { fault: FileFault::Io, .. })));
    assert_eq!(disk.files("/store"), before);
    disk.plan(None);
    server.checkpoint().unwrap();
    assert_eq!(view(&start(storage(&disk.after_power_cut(0)), 1).unwrap()), view(&server));
}
