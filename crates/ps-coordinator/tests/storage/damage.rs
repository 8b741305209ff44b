//! Stored files that are changed, cut short or removed.

use std::path::Path;

use ps_coordinator::storage::Disk;
use ps_coordinator::*;

use crate::history::{requests, send_all, view, views};
use crate::memory_disk::MemoryDisk;
use crate::{start, storage};

/// The folder of a server that is killed after the whole history.
fn killed(has_journal: bool) -> MemoryDisk {
    let disk = MemoryDisk::default();
    let server = start(storage(&disk).journal(has_journal), 2).unwrap();
    send_all(&server, &requests(5));
    disk.copy()
}

fn with(disk: &MemoryDisk, path: &Path, bytes: Option<&[u8]>) -> MemoryDisk {
    let disk = disk.copy();
    bytes.map_or_else(|| disk.remove(path).unwrap(), |bytes| disk.put(path, bytes));
    disk
}

#[test]
fn any_damage_gives_an_error_that_names_the_file_or_a_right_recovery() {
    let views = views(&requests(5));
    for has_journal in [false, true] {
        let whole = killed(has_journal);
        let expected = view(&start(storage(&whole.copy()), 1).unwrap());
        for (path, bytes) in whole.files("/store") {
            let flipped = (0..bytes.len()).step_by(23).chain([bytes.len() - 1]).map(|index| {
                let mut bytes = bytes.clone();
                bytes[index] ^= 1 << (index % 8);
                Some(bytes)
            });
            let cut = (0..bytes.len()).step_by(97).map(|len| Some(bytes[..len].to_vec()));
            for damaged in flipped.chain(cut).chain([None]) {
                let (disk, name) =
                    (with(&whole, &path, damaged.as_deref()), path.to_str().unwrap());
                let before = disk.files("/store");
                match start(storage(&disk), 1) {
                    Err(error) => assert!(
                        error.to_string().contains("/store/journal/from-")
                            || error.to_string().contains(name),
                        "{name}: {error}"
                    ),
                    Ok(server) if view(&server) == expected => continue,
                    Ok(server) => {
                        let warnings = server.recovery().unwrap().warnings.concat();
                        assert!(
                            !has_journal
                                && views.contains(&view(&server))
                                && warnings.contains(name)
                                && warnings.contains("LOST"),
                            "{name}"
                        );
                        continue;
                    }
                }
                assert_eq!(disk.files("/store"), before);
            }
        }
    }
}

#[test]
fn a_checkpoint_that_cannot_be_read_is_set_aside_and_never_deleted() {
    let path = Path::new("/store/checkpoint-00000003/part-1.safetensors");
    let disk = with(&killed(true), path, Some(b"rubbish"));
    for life in 0..4 {
        let server = start(storage(&disk).journal(true), 1).unwrap();
        assert!(!disk.files("/store").contains_key(path));
        assert_eq!(server.recovery().unwrap().warnings.len(), usize::from(life == 0));
        server.checkpoint().unwrap();
        assert_eq!(&view(&server), views(&requests(5)).last().unwrap());
    }
    assert_eq!(
        disk.files("/store")[Path::new("/store/checkpoint-00000003.damaged/part-1.safetensors")],
        b"rubbish"
    );
}

#[test]
fn a_torn_last_record_is_dropped_but_damage_before_it_names_its_place() {
    let whole = killed(true);
    // As after a power cut, nothing says how much was synced but the records themselves.
    let whole = with(&whole, Path::new("/store/journal/synced"), None);
    let (path, mut bytes) = whole.files("/store/journal").pop_last().unwrap();
    let views = views(&requests(5));

    let torn = with(&whole, &path, Some(&bytes[..bytes.len() - 9]));
    for is_first in [true, false] {
        let server = start(storage(&torn).journal(true), 1).unwrap();
        assert_eq!(
            (&view(&server), server.recovery().unwrap().torn_bytes > 0),
            (&views[views.len() - 2], is_first)
        );
    }

    let second = 1 + bytes[1..].windows(4).position(|magic| magic == b"PSJR").unwrap();
    bytes[second + 50] ^= 1;
    let error = start(storage(&with(&whole, &path, Some(&bytes))), 1).unwrap_err().to_string();
    assert!(
        error.starts_with(path.to_str().unwrap())
            && error.contains(&format!("at offset {second},")),
        "{error}"
    );
}

#[test]
fn a_newer_format_is_refused_by_name_although_an_older_checkpoint_is_there() {
    let disk = with(
        &killed(false),
        Path::new("/store/checkpoint-00000003/manifest.json"),
        Some(br#"{"format_version": 3}"#),
    );
    let error = start(storage(&disk), 1).unwrap_err();
    assert!(
        matches!(error, Error::File { fault: FileFault::NewerFormat, .. })
            && error.to_string().contains("format version 3")
    );
}

#[test]
fn a_journal_is_never_replayed_over_a_stretch_that_it_did_not_record() {
    let (disk, requests) = (MemoryDisk::default(), requests(5));
    for (part, has_journal) in [(&requests[..8], true), (&requests[9..12], false)] {
        send_all(&start(storage(&disk).journal(has_journal), 1).unwrap(), part);
    }
    let server = start(storage(&disk).journal(true), 1).unwrap();
    send_all(&server, &requests[13..15]);
    let damaged = with(&disk, Path::new("/store/checkpoint-00000002/manifest.json"), None);
    assert!(
        start(storage(&damaged), 1).unwrap_err().to_string().contains("of the journal are missing")
    );
}
