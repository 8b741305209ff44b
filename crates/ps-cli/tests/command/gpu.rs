//! `--device gpu`, on whatever adapter this machine has.
//!
//! Without one these tests pass, unless `PARAMSERVE_REQUIRE_GPU` is set.

use serde_json::Value;

use crate::resume::{kill_after_a_checkpoint, start, weights};
use crate::{Desk, signal};

/// Every size is given, since a real card would choose others than the CPU.
const TRAIN: &str = "train facts.tsv --dim 16 --negatives 20 --batch-size 80 --seed 3";

/// A desk, and the name of the best adapter.
fn desk() -> Option<(Desk, Value)> {
    let desk = Desk::new();
    let name = desk.json("devices")["adapters"][0]["name"].clone();
    assert!(name.is_string() || std::env::var_os("PARAMSERVE_REQUIRE_GPU").is_none());
    name.is_string().then_some((desk, name))
}

fn mrr(results: &Value) -> f64 {
    results["test"]["mrr"].as_f64().unwrap()
}

#[test]
fn a_gpu_is_checked_and_timed() {
    let Some((desk, name)) = desk() else { return };
    let found = desk.json("devices --check --bench");
    assert_eq!((&found["device"], &found["check"]["adam"]["ok"]), (&name, &true.into()));
    for field in ["matrix_gflop_per_second", "training_step_seconds"] {
        assert!(found[field].as_f64().is_some_and(f64::is_normal), "{found}");
    }
}

#[test]
fn a_gpu_trains_ranks_and_predicts_as_the_cpu_does() {
    let Some((desk, name)) = desk() else { return };
    for workers in [1, 2] {
        let train = format!("{TRAIN} --consistency sync --workers {workers} --epochs 10");
        let [cpu, gpu] =
            ["cpu", "gpu"].map(|device| desk.json(&format!("{train} --device {device}")));
        assert_eq!((&cpu["device"], &gpu["device"]), (&"cpu".into(), &name));
        assert!((mrr(&cpu) - mrr(&gpu)).abs() < 0.01, "{cpu} {gpu}");
    }

    let on_both =
        |line: &str| ["cpu", "gpu"].map(|device| desk.json(&format!("{line} --device {device}")));
    let [cpu, gpu] = on_both("evaluate runs/1");
    assert!((mrr(&cpu) - mrr(&gpu)).abs() < 1e-6, "{cpu} {gpu}");
    for question in ["--head n7", "--tail n7 --novel", ""] {
        let [cpu, gpu] =
            on_both(&format!("predict runs/1 --relation plus2 {question}")).map(|answer| {
                let pair = |row: &Value| format!("{} {}", row["head"], row["tail"]);
                answer["predictions"].as_array().unwrap().iter().map(pair).collect::<Vec<_>>()
            });
        assert!(cpu.len() == 10 && cpu == gpu, "{question}: {cpu:?} {gpu:?}");
    }
}

#[test]
fn tables_beyond_the_limit_stay_on_the_server() {
    let Some((desk, _)) = desk() else { return };
    let progress =
        |mib| desk.run(&format!("{TRAIN} --epochs 1 --device gpu --max-gpu-table-mib {mib}"), 0).1;
    assert!(progress(0).contains("do not fit") && !progress(1).contains("do not fit"));
    desk.run(&format!("{TRAIN} --max-gpu-table-mib 1"), 2);
}

#[test]
fn a_gpu_run_that_is_killed_and_resumed_ends_with_the_same_bits() {
    let Some((desk, _)) = desk() else { return };
    let train = format!("{TRAIN} --epochs 60 --device gpu");
    desk.run(&format!("{train} --out whole"), 0);
    kill_after_a_checkpoint(&desk, &train, 3);
    kill_after_a_checkpoint(&desk, "train --resume --device gpu --workers 1", 3);
    let (_, progress) = desk.run("train --resume --out cut --device gpu", 0);
    assert!(progress.contains("resumed after"), "{progress}");
    assert!(weights(&desk, "cut") == weights(&desk, "whole"));
}

#[test]
fn a_run_goes_on_from_either_device_on_the_other() {
    let Some((desk, _)) = desk() else { return };
    let train = format!("{TRAIN} --consistency sync --workers 1");
    let losses = |results: Value| {
        let history = results["history"].as_array().unwrap().iter();
        history.skip(4).map(|epoch| epoch["loss"].as_f64().unwrap()).collect::<Vec<_>>()
    };
    let expected = losses(desk.json(&format!("{train} --epochs 6 --out whole")));
    desk.run(&format!("{train} --epochs 2 --out moved"), 0);
    desk.run("train --resume --out moved --epochs 4 --workers 1 --device gpu", 0);
    let actual = losses(desk.json("train --resume --out moved --epochs 6 --workers 1"));
    // Without its optimizer state, Adagrad would take its long first steps again.
    assert_eq!(actual.len(), 2);
    assert!(
        actual.iter().zip(&expected).all(|(a, b)| (a / b - 1.0).abs() < 1e-2),
        "{actual:?} {expected:?}"
    );
}

#[cfg(unix)]
#[test]
fn ctrl_c_saves_and_prints_a_command_that_resumes_on_the_gpu() {
    let Some((desk, _)) = desk() else { return };
    // An epoch is 648 steps.
    let (mut child, mut lines) =
        start(&desk, "train facts.tsv --dim 16 --batch-size 1 --epochs 9999 --device gpu", 1);
    signal(&child, "INT");
    let command = lines.find_map(|line| line.strip_prefix("  paramserve ").map(String::from));
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(command.unwrap().ends_with("--device gpu"));
    assert!(desk.json("inspect runs/1")["checkpoints"][0]["step"].as_u64() >= Some(648));
}

#[cfg(unix)]
#[test]
fn a_gpu_trains_on_a_server_in_another_process() {
    let Some((desk, _)) = desk() else { return };
    let server = crate::serve::Server::start(&desk, "--consistency sync --workers 1");
    let train = format!("{TRAIN} --epochs 5 --workers 1");
    let gpu = desk.json(&format!("{train} --device gpu --server {}", server.1));
    let cpu = desk.json(&format!("{train} --consistency sync"));
    assert!((mrr(&cpu) - mrr(&gpu)).abs() < 0.01, "{cpu} {gpu}");
}

#[test]
fn a_gpu_that_is_missing_is_an_error_and_never_the_cpu() {
    let desk = Desk::new();
    assert!(
        desk.run("train facts.tsv --device gpu --adapter nonesuch", 1)
            .1
            .contains("the GPU is not available")
    );
    assert!(desk.run("train facts.tsv --adapter any", 2).1.contains("--device gpu"));
    assert!(!desk.0.path().join("runs").exists());
}

#[test]
fn a_step_that_is_too_large_for_the_adapter_leaves_no_run_behind() {
    let Some((desk, _)) = desk() else { return };
    if desk.json("devices")["adapters"][0]["kind"] == "software" {
        let (_, error) =
            desk.run("train facts.tsv --dim 4 --negatives 30000 --device gpu --out m", 1);
        assert!(error.contains("lower the negatives") && !error.contains("--resume"), "{error}");
        assert!(!desk.0.path().join("m").exists());
    }
}
