//! A power cut, a full disk or a passing fault at each file operation of a short run.

use ps_coordinator::*;

use crate::history::{member, requests, send_all, view, views};
use crate::memory_disk::{MemoryDisk, Trouble};
use crate::{call, start, storage};

/// Sends requests until one fails, with a restart half-way. Returns how many were acknowledged, and
/// how many of those the latest checkpoint that was acknowledged holds.
fn run(storage: &Storage, requests: &[Request]) -> (usize, usize) {
    let (mut done, mut saved) = (0, 0);
    for half in requests.chunks(requests.len().div_ceil(2)) {
        let Ok(server) = start(storage.clone(), 2) else { break };
        for request in half {
            match (request, call(&server, &member(), request.clone())) {
                (Request::Checkpoint, Ok(_)) => saved = done,
                // A checkpoint that fails leaves the server running.
                (_, Ok(_)) | (Request::Checkpoint, Err(Error::File { .. })) => {}
                (_, Err(error)) => {
                    assert!(matches!(error, Error::Stopped { .. }), "{error}");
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

fn at_each_operation(has_journal: bool) {
    let requests = requests(5);
    let (views, healthy) = (views(&requests), MemoryDisk::default());
    assert_eq!(
        run(&storage(&healthy).journal(has_journal), &requests),
        (requests.len(), requests.len())
    );

    for trouble in [Trouble::PowerCut, Trouble::Full, Trouble::Once] {
        for operation in 0..=healthy.operations() {
            let disk = MemoryDisk::default();
            disk.plan(Some((operation, trouble)));
            let (done, saved) = run(&storage(&disk).journal(has_journal), &requests);
            for (seed, disk) in
                [0, 1, 2].map(|seed| (seed, disk.after_power_cut(seed * (operation + 1))))
            {
                let case = format!(
                    "{trouble:?} at operation {operation}, seed {seed}, after {done} requests"
                );
                let server = start(storage(&disk).journal(has_journal), 1)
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
                assert!(
                    views[least..]
                        .iter()
                        .take(done - least + 2)
                        .any(|expected| *expected == view(&server)),
                    "{case}"
                );
                // Sending everything again applies just what is missing.
                send_all(&server, &requests);
                assert_eq!(&view(&server), views.last().unwrap(), "{case}");
            }
        }
    }
}

#[test]
fn with_the_journal_all_acknowledged_work_survives() {
    at_each_operation(true);
}

#[test]
fn without_it_the_last_acknowledged_checkpoint_does() {
    at_each_operation(false);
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
