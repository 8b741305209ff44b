//! Runs that are killed or interrupted, and resumed.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::{Desk, signal};

const SYNC: &str = "facts.tsv --consistency sync --workers 2 --dim 16 --batch-size 20 --seed 3";

/// Starts a command, and returns once it has shown so many epochs.
pub(crate) fn start(
    desk: &Desk,
    line: &str,
    epochs: usize,
) -> (Child, impl Iterator<Item = String> + use<>) {
    let mut child =
        desk.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(
        lines.by_ref().filter(|line| line.starts_with("epoch")).take(epochs).count(),
        epochs
    );
    (child, lines)
}

/// Runs a command in the folder `cut`, and kills it once it has shown so many epochs and has a checkpoint.
pub(crate) fn kill_after_a_checkpoint(desk: &Desk, line: &str, epochs: usize) {
    let (mut child, _lines) =
        start(desk, &format!("{line} --out cut --checkpoint-interval 0.002"), epochs);
    while desk
        .json_if_it_succeeds("inspect cut")
        .is_none_or(|found| found["checkpoints"][0].is_null())
    {}
    child.kill().unwrap();
    child.wait().unwrap();
}

pub(crate) fn weights(desk: &Desk, folder: &str) -> Vec<u8> {
    desk.read(&format!("{folder}/model.safetensors")).unwrap()
}

#[test]
fn a_sync_run_that_is_killed_and_resumed_ends_with_the_same_bits() {
    let desk = Desk::new();
    let whole = desk.json(&format!("train {SYNC} --epochs 300 --out whole"));
    for line in [
        format!("train {SYNC} --epochs 300"),
        "train --resume --shards 3".into(),
        "train --resume --shards 1".into(),
    ] {
        kill_after_a_checkpoint(&desk, &line, 4);
    }
    let (results, progress) = desk.run("train --resume --out cut --json", 0);
    assert!(
        progress.contains("resumed after") && weights(&desk, "cut") == weights(&desk, "whole"),
        "{progress}"
    );
    let results: serde_json::Value = serde_json::from_str(&results).unwrap();
    assert!(
        ["test", "untrained", "epochs", "best_epoch"]
            .iter()
            .all(|field| results[field] == whole[field])
    );
}

#[test]
fn a_finished_run_takes_more_epochs_and_other_workers() {
    let desk = Desk::new();
    desk.run(&format!("train {SYNC} --epochs 5 --out whole"), 0);
    desk.run(&format!("train {SYNC} --epochs 2"), 0);
    let (_, progress) = desk.run(&format!("train {SYNC} --resume --epochs 5"), 0);
    assert!(progress.contains("epoch  3/5") && !progress.contains("epoch  2/5"), "{progress}");
    assert!(weights(&desk, "runs/1") == weights(&desk, "whole"));
    assert!(desk.json("inspect runs/1")["journal"].is_null());
    assert_eq!(desk.json("train --resume --epochs 7 --workers 3")["epochs"], 7);

    let epochs = desk.json(&format!("train {SYNC}"))["epochs"].as_u64().unwrap();
    assert_eq!(desk.json("train --resume")["epochs"], epochs);
    assert_eq!(desk.json(&format!("train --resume --epochs {}", epochs + 2))["epochs"], epochs + 2);
}

#[test]
fn other_data_or_options_are_refused_by_name() {
    let desk = Desk::new();
    desk.run(&format!("train {SYNC} --epochs 2"), 0);
    let facts = String::from_utf8(desk.read("facts.tsv").unwrap()).unwrap();
    fs::write(desk.0.path().join("more.tsv"), format!("{facts}n1\tplus1\tn9\n")).unwrap();
    fs::write(desk.0.path().join("renamed.tsv"), facts.replace("plus", "after")).unwrap();
    let before = weights(&desk, "runs/1");
    for (options, difference) in [
        ("more.tsv", "324 training triples, not 325"),
        ("renamed.tsv", "other names"),
        ("--seed 4", "seed 3, not 4"),
        ("--model rotate", "model ComplEx, not RotatE"),
        ("--loss margin", "loss softmax, not margin 2"),
        ("--dim 8", "dim 16, not 8"),
        ("--negatives 9", "negatives all, not 9"),
        ("--batch-size 9", "batch size 20, not 9"),
        ("--lr 0.5", "learning rate 0.1, not 0.5"),
        ("--regularization 1", "regularization 0.01, not 1"),
        ("--relation-weight 2", "relation weight 0, not 2"),
        ("--consistency async", "consistency sync, not async"),
        ("--epochs 1", "done 2 epochs, not 1"),
    ] {
        let (_, error) = desk.run(&format!("train --resume {options}"), 1);
        assert!(error.contains(difference), "{error}");
    }
    desk.run("train --resume", 0);
    assert!(desk.run("train --resume --out typo", 1).1.contains("no run to resume"));
    fs::remove_dir_all(desk.0.path().join("runs/1/checkpoints")).unwrap();
    assert!(desk.run("train --resume --epochs 3", 1).1.contains("no checkpoint"));
    assert!(weights(&desk, "runs/1") == before);
}

#[cfg(unix)]
#[test]
fn ctrl_c_and_sigterm_save_and_print_the_command_that_resumes() {
    let desk = Desk::new();
    let (mut child, mut lines) = start(&desk, "train facts.tsv --epochs 1000000", 3);
    assert!(desk.run("train --resume", 1).1.contains("another server is using"));
    signal(&child, "INT");
    let command =
        lines.find_map(|line| line.strip_prefix("  paramserve ").map(String::from)).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));

    let (mut child, mut lines) = start(&desk, &command, 0);
    assert!(lines.any(|line| line.contains("resumed after")));
    signal(&child, "TERM");
    assert!(lines.any(|line| line.contains("the run is saved")));
    assert_eq!(child.wait().unwrap().code(), Some(143));
}

#[test]
fn inspect_describes_a_run_and_names_any_file_with_a_flipped_bit() {
    let desk = Desk::new();
    assert_eq!(desk.json("inspect facts.tsv")["triples"], 360);
    desk.run(&format!("train {SYNC} --epochs 1 --shards 1 --out run"), 0);
    let found = desk.json("inspect run");
    assert_eq!(
        (&found["dim"], &found["checkpoints"][0]["tables"][0]["rows"]),
        (&16.into(), &60.into())
    );

    let checkpoint = ["manifest.json", "part-0.safetensors"]
        .map(|name| format!("checkpoints/checkpoint-00000001/{name}"));
    for name in [
        "model.safetensors",
        "labels.json",
        "triples.safetensors",
        "run.json",
        &checkpoint[0],
        &checkpoint[1],
    ] {
        let path = desk.0.path().join("run").join(name);
        let whole = fs::read(&path).unwrap();
        let mut damaged = whole.clone();
        damaged[whole.len() - 8] ^= 1;
        fs::write(&path, damaged).unwrap();
        assert!(desk.run("inspect run", 1).1.contains(name), "{name}");
        fs::write(&path, whole).unwrap();
    }
}
