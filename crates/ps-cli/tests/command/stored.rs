//! What `train` wrote in format 1, which every release must open. Those files are never rewritten.

use std::fs;
use std::path::Path;

use crate::Desk;

fn copy(from: &Path, to: &Path) {
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        for name in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name()) {
            copy(&from.join(&name), &to.join(&name));
        }
    } else {
        fs::copy(from, to).unwrap();
    }
}

#[test]
fn a_run_of_format_1_has_its_score_and_goes_on() {
    let desk = Desk::new();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/command/format-1"), desk.0.path());

    let mrr = desk.json("evaluate run")["test"]["mrr"].as_f64().unwrap();
    assert!((mrr - 0.245_707).abs() < 1e-6, "{mrr}");

    let (_, progress) = desk.run("train --resume --out run --epochs 5", 0);
    assert!(progress.contains("resumed after 6 steps"), "{progress}");
}
