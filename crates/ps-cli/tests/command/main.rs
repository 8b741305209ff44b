//! The binary, as a user runs it.

mod advice;
#[cfg(target_os = "linux")]
mod bad_days;
mod ensemble;
mod gpu;
mod predict;
mod resume;
#[cfg(unix)]
mod serve;
mod stored;

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

/// A working folder that holds `facts.tsv`: a ring of 60, each tied to its next six neighbours.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        let ties = (0..60).flat_map(|from| (1..7).map(move |gap| (from, gap, (from + gap) % 60)));
        let lines = ties.map(|(from, gap, to)| format!("n{from}\tplus{gap}\tn{to}\n"));
        fs::write(desk.0.path().join("facts.tsv"), lines.collect::<Vec<_>>().concat()).unwrap();
        desk
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_paramserve"));
        command.current_dir(self.0.path()).args(line.split_whitespace());
        command
    }

    /// Returns standard output and standard error.
    fn run(&self, line: &str, status: i32) -> (String, String) {
        let Output { status: actual, stdout, stderr } = self.command(line).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(actual.code(), Some(status), "{line}: {stderr}");
        (stdout, stderr)
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"), 0).0).unwrap()
    }

    fn json_if_it_succeeds(&self, line: &str) -> Option<Value> {
        let output = self.command(&format!("{line} --json")).output().unwrap();
        output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap())
    }

    fn read(&self, path: &str) -> Option<Vec<u8>> {
        fs::read(self.0.path().join(path)).ok()
    }
}

fn signal(child: &std::process::Child, name: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn without_data_it_trains_a_family_graph_and_shows_predictions() {
    let (results, progress) = Desk::new().run("train --epochs 2 --dim 64", 0);
    let mrr = |model| {
        results.lines().find_map(|line| {
            line.strip_prefix(model)?.split_whitespace().next()?.parse::<f64>().ok()
        })
    };
    assert!(mrr("trained").unwrap() > 0.3 && mrr("untrained").unwrap() < 0.02, "{results}");
    assert!(results.contains("_of ") && results.contains("runs"), "{results}");
    assert!(progress.contains("epoch  2/2") && !progress.contains('\u{1b}'), "{progress}");
}

#[test]
fn evaluate_gives_the_figures_that_train_printed() {
    let desk = Desk::new();
    let trained = desk.json("train facts.tsv --epochs 4 --seed 5 --out model");
    assert_eq!((&trained["epochs"], &trained["device"]), (&4.into(), &"cpu".into()));
    let triples = trained["triples_per_second"].as_f64().unwrap()
        * trained["train_seconds"].as_f64().unwrap();
    assert_eq!(triples.round(), 4.0 * 324.0);
    assert_eq!(desk.json("evaluate model")["test"], trained["test"]);

    let again = desk.json("evaluate model facts.tsv")["test"]["mrr"].as_f64().unwrap();
    assert!((again - trained["test"]["mrr"].as_f64().unwrap()).abs() < 1e-12);
}

#[test]
fn every_model_option_changes_the_result_and_shards_do_not() {
    let desk = Desk::new();
    let model = |options: &str| {
        let out =
            desk.json(&format!("train facts.tsv --consistency sync --epochs 1 {options}"))["out"]
                .clone();
        desk.read(&format!("{}/model.safetensors", out.as_str().unwrap())).unwrap()
    };
    let plain = model("--workers 2 --shards 1");
    assert!(plain == model("--workers 2 --shards 3") && plain != model("--workers 3"));
    for option in [
        "--dim 10",
        "--negatives 5",
        "--batch-size 7",
        "--lr 0.02",
        "--regularization 0",
        "--relation-weight 0.5",
        "--seed 1",
        "--model distmult",
        "--model transe",
        "--model transe-l1",
        "--model rotate",
        "--loss margin",
        "--loss adversarial",
    ] {
        assert!(plain != model(&format!("--workers 2 {option}")), "{option}");
    }
}

#[test]
fn an_earlier_model_is_never_overwritten() {
    let desk = Desk::new();
    desk.run("train facts.tsv --epochs 1", 0);
    let first = desk.read("runs/1/model.safetensors").unwrap();
    assert!(desk.run("train facts.tsv --epochs 1 --out runs/1", 1).1.contains("already holds"));
    desk.run("train facts.tsv --epochs 1", 0);
    assert!(
        desk.read("runs/1/model.safetensors") == Some(first)
            && desk.read("runs/2/model.safetensors").is_some()
    );
}

#[test]
fn an_impossible_option_is_refused_before_anything_is_read_or_made() {
    let desk = Desk::new();
    for options in [
        "--dim 7",
        "--dim 0",
        "--negatives 0",
        "--negatives some",
        "--epochs 0",
        "--batch-size 0",
        "--lr 0",
        "--lr -1",
        "--lr nan",
        "--regularization -0.1",
        "--relation-weight -1",
        "--relation-weight inf",
        "--workers 0",
        "--workers 9999",
        "--shards 0",
        "--shards 65",
        "--consistency sometimes",
        "--model other",
        "--margin 1",
        "--loss margin --margin -1",
        "--columns hrr",
        "--separator ab",
        "--consistency bounded",
        "--consistency bounded:-1",
        "--lr 1e-60",
    ] {
        assert!(desk.run(&format!("train missing.tsv {options}"), 2).0.is_empty());
    }
    assert!(!desk.0.path().join("runs").exists());
    desk.run("train facts.tsv --negatives 99999999999999", 2);
}

#[test]
fn a_failure_says_where_and_leaves_no_run_folder() {
    let desk = Desk::new();
    fs::write(desk.0.path().join("bad.tsv"), "a\tr\tb\nc r d\n").unwrap();
    assert!(desk.run("train bad.tsv", 1).1.contains("bad.tsv line 2: expected 3 fields"));
    assert!(desk.run("train missing.tsv", 1).1.contains("missing.tsv"));
    assert!(desk.run("evaluate .", 1).1.contains("found no model.json"));
    assert!(!desk.0.path().join("runs/1").exists());
}

#[test]
fn a_graph_too_small_to_split_still_trains() {
    let desk = Desk::new();
    fs::write(desk.0.path().join("tiny.tsv"), "a\tr\tb\n").unwrap();
    assert!(desk.run("train tiny.tsv", 0).0.contains("no score"));
}

#[test]
fn every_consistency_mode_trains() {
    for mode in ["async", "bounded:0", "bounded:3", "sync"] {
        let result = Desk::new()
            .json(&format!("train facts.tsv --epochs 20 --workers 3 --consistency {mode}"));
        assert_eq!(result["settings"]["consistency"], mode);
        assert!(result["test"]["mrr"].as_f64().unwrap() > 0.5, "{result}");
    }
}

#[test]
fn a_model_that_diverges_in_its_last_step_is_not_saved() {
    let desk = Desk::new();
    assert!(
        desk.run("train facts.tsv --epochs 1 --batch-size 9999 --lr 1e30", 1)
            .1
            .contains("diverged")
    );
    assert!(desk.read("runs/1/model.safetensors").is_none());
}

#[test]
fn an_epoch_of_one_step_shows_its_loss() {
    for mode in ["async", "sync"] {
        let flags = format!("--epochs 1 --batch-size 9999 --workers 2 --consistency {mode}");
        let (_, progress) = Desk::new().run(&format!("train facts.tsv {flags}"), 0);
        // Before the first step, all 60 entities are equally likely.
        assert!(progress.contains(&format!("loss {:.3}", 60_f64.ln())), "{progress}");
    }
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let (script, _) = Desk::new().run(&format!("completions {shell}"), 0);
        assert!(script.contains("reshard") && script.contains("batch-size"), "{shell}");
    }
}
