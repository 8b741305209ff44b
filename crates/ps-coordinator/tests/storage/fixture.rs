//! A folder in format version 1, which every later release must open.
//!
//! Its server ran `requests(5)`. After the first 14, a job's review kept the tables "dense" and "rows".

use std::fs;
use std::path::Path;

use ps_coordinator::*;

use crate::history::{member, requests, send_all, view, views};
use crate::memory_disk::MemoryDisk;
use crate::{call, start, storage};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/storage/format-1");

fn copy(from: &Path, disk: &MemoryDisk, to: &Path) {
    match fs::read_dir(from) {
        Ok(entries) => entries
            .map(|entry| entry.unwrap().file_name())
            .for_each(|name| copy(&from.join(&name), disk, &to.join(&name))),
        Err(_) => disk.put(to, &fs::read(from).unwrap()),
    }
}

#[test]
fn a_folder_of_format_1_opens_whole_from_either_checkpoint() {
    let views = views(&requests(5));
    // The last bits of a replayed step depend on the CPU's instruction level.
    let assert_close = |actual: &Tensor, expected: &Tensor| {
        let values = |tensor: &Tensor| {
            tensor.to_dtype(DType::F64).map(|tensor| tensor.into_vec::<f64>().unwrap())
        };
        let is_close = values(actual).is_ok_and(|actual| {
            actual.iter().zip(values(expected).unwrap()).all(|(a, b)| (a - b).abs() < 1e-6)
        });
        assert!(actual.shape() == expected.shape() && (is_close || actual == expected));
    };
    for checkpoint in [3, 2] {
        let disk = MemoryDisk::default();
        copy(Path::new(FOLDER), &disk, Path::new("/store"));
        if checkpoint == 2 {
            storage::Disk::remove(&disk, Path::new("/store/checkpoint-00000003")).unwrap();
        }
        let server = start(storage(&disk), 3).unwrap();
        assert_eq!(server.recovery().unwrap().checkpoint, Some(checkpoint));
        for _and_after_every_push_is_resent in 0..2 {
            assert_eq!(view(&server).len(), 5);
            for (actual, expected) in view(&server).iter().zip(views.last().unwrap()) {
                assert_close(&actual.0, &expected.0);
                assert_eq!((actual.1, &actual.2), (expected.1, &expected.2));
            }
            send_all(&server, &requests(5));
        }
        let Ok(Response::Pulled(kept)) =
            call(&server, &member(), Request::Pull(Pull::new([Read::dense("dense").kept()])))
        else {
            panic!("nothing is kept")
        };
        assert_close(&kept.weights[0].values, &views[14][0].0);
        let Ok(Response::Assigned(task)) =
            call(&server, &member(), Request::Lease(Lease::default()))
        else {
            panic!("there is no job")
        };
        assert_eq!(
            task,
            Assignment::Train { task: Task { stage: 1, index: 0 }, state: (*b"state").into() }
        );
    }
}

#[test]
fn rows_that_a_checkpoint_counts_as_diverged_but_does_not_mark_are_found_by_their_size() {
    let (disk, guest) = (MemoryDisk::default(), Caller::guest("a"));
    let server = start(storage(&disk), 2).unwrap();
    server.create(TableSpec::rows("rows", 1, RowInit::Zeros, Sgd::new(1e10))).unwrap();
    let update = GradientUpdate::new(
        "a",
        "rows",
        Gradients::rows([1, 2], vec![1.0_f32, 1e19]),
        Step(0),
        Version::new(0),
    );
    call(&server, &guest, Request::Push(Push::new(Step(0), [update]))).unwrap();
    drop(server);

    let path = Path::new("/store/checkpoint-00000001/manifest.json");
    let mut manifest: serde_json::Value =
        advanced::unseal(2, path, &disk.files(path)[path]).unwrap();
    manifest["state"]["tables"][0]["diverged"] = 5.into();
    disk.put(path, advanced::seal(1, &manifest).as_bytes());
    let server = start(storage(&disk), 1).unwrap();
    let page = call(&server, &guest, Request::Scan(Scan::new("rows", None, 9).only_diverged()));
    assert!(matches!(page, Ok(Response::Page(page)) if page.keys == [2]));
}
