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

    let scored = desk.json("score run ring.tsv");
    assert!(scored["triples"].as_array().unwrap().iter().all(|row| row["rank"].is_number()));
    desk.run("train ring.tsv --from run --epochs 1", 0);

    let (_, progress) = desk.run("train --resume --out run --epochs 5", 0);
    assert!(progress.contains("resumed after 6 steps"), "{progress}");
}

/// The release read each of these files without a flag, and now they are refused or give another graph.
#[test]
fn a_run_of_format_1_goes_on_with_its_data_as_it_was_read_then() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/command/format-1");
    let ring = fs::read_to_string(stored.join("ring.tsv")).unwrap();
    let beside = |title: &str, cell: &[u8]| {
        let rows = ring.lines().enumerate().flat_map(|(number, line)| {
            [line.as_bytes(), b"\t", if number == 2 { cell } else { b"" }, b"\n"]
        });
        [format!("head\trelation\ttail\t{title}\n").into_bytes(), rows.collect::<Vec<_>>().concat()]
            .concat()
    };
    let unmarked_utf_16 = ring.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        beside("note", b"caf\xe9"),
        unmarked_utf_16,
        beside("negated", b"True"),
        beside("split", b"test"),
        beside("x", b"1"),
    ] {
        let desk = Desk::new();
        copy(&stored, desk.0.path());
        fs::write(desk.0.path().join("ring.tsv"), bytes).unwrap();
        assert!(
            desk.run("train --resume --out run --epochs 4", 0).1.contains("resumed after 6 steps")
        );
        desk.run("train --resume --out run --epochs 5", 0);
    }
}
