//! Incremental checkpoints: their size, their compaction, and what pruning keeps.

use std::fs;
use std::path::Path;

use ps_coordinator::*;
use ps_worker::Client;

use crate::{guest, push_noise, rows_of, start};

const WIDTH: usize = 16;
const ROWS: u64 = 20_000;

fn open(folder: &Path, shards: usize) -> Client {
    guest(&start(Storage::new(folder).interval(None).keep(2), shards).unwrap())
}

fn filled(folder: &Path) -> Client {
    let client = open(folder, 2);
    client.create(TableSpec::rows("t", WIDTH, RowInit::Zeros, Adagrad::new(0.1))).unwrap();
    push_noise(&client, "t", WIDTH, (0..ROWS).collect(), 0).unwrap();
    client
}

/// Changes 1% of the rows, all over the table, and takes a checkpoint.
fn change_and_save(client: &Client, round: u64) -> Checkpointed {
    push_noise(client, "t", WIDTH, (round..ROWS).step_by(100).collect(), round).unwrap();
    client.delete_rows("t", [50 + round]).unwrap();
    client.checkpoint().unwrap()
}

fn reports(folder: &Path) -> Vec<storage::CheckpointReport> {
    let report = storage::inspect(folder).unwrap().unwrap();
    report.checkpoints.into_iter().map(|(_, report)| report.unwrap()).collect()
}

#[test]
fn a_checkpoint_holds_what_has_changed_also_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let client = filled(folder.path());
    let full = client.checkpoint().unwrap().bytes;
    assert!(change_and_save(&client, 1).bytes < full * 3 / 100);
    let expected = rows_of(&client);
    drop(client);

    let client = open(folder.path(), 3);
    assert!(rows_of(&client) == expected);
    assert!(change_and_save(&client, 2).bytes < full * 3 / 100);
}

#[test]
fn chains_stay_short_and_every_kept_checkpoint_stays_whole() {
    let folder = tempfile::tempdir().unwrap();
    let client = filled(folder.path());
    for round in 0..30 {
        change_and_save(&client, round);
        let reports = reports(folder.path());
        assert!(reports.len() <= 20 && reports.iter().all(|report| report.bases.len() <= 8));
    }
    let expected = rows_of(&client);
    drop(client);
    assert!(!folder.path().join("checkpoint-00000001").exists());

    let [a, b, whole] = ["a", "b", "whole"].map(|name| folder.path().join(name));
    storage::reshard(&[&folder], &[&a, &b]).unwrap();
    storage::reshard(&[&a, &b], &[&whole]).unwrap();
    assert!(rows_of(&open(&whole, 1)) == expected);
}

#[test]
fn damage_to_the_base_of_all_kept_checkpoints_loses_nothing() {
    for rounds in [4, 14] {
        let folder = tempfile::tempdir().unwrap();
        let client = filled(folder.path());
        (0..rounds).for_each(|round| _ = change_and_save(&client, round));
        let expected = rows_of(&client);
        drop(client);
        let base = reports(folder.path()).pop().unwrap().bases[0];
        let part = folder.path().join(format!("checkpoint-{base:08}/part-0.safetensors"));
        fs::write(part, "damaged").unwrap();
        assert!(rows_of(&open(folder.path(), 1)) == expected);
    }
}
