//! Ensembles, and runs that go on from a model.

use std::fs;

use crate::Desk;
use crate::resume::{start, weights};

const SYNC: &str = "facts.tsv --consistency sync --workers 2 --dim 16 --batch-size 20";

#[test]
fn only_a_run_on_data_with_open_settings_is_an_ensemble_by_default() {
    let desk = Desk::new();
    let members =
        |flags: &str| desk.json(&format!("train {flags}"))["settings"]["ensemble"].clone();
    let flags = [
        "facts.tsv",
        "facts.tsv --epochs 1",
        "facts.tsv --dim 8",
        "facts.tsv --epochs 1 --ensemble 3",
    ];
    assert_eq!(flags.map(members), [8, 1, 1, 3]);
    assert_eq!(desk.json("inspect runs/4")["dim"], 600);
    desk.run("train facts.tsv --ensemble 0", 2);
    desk.run("train facts.tsv --ensemble 2 --server 127.0.0.1:0", 2);
}

#[test]
fn an_ensemble_that_is_killed_among_its_members_ends_with_the_same_bits() {
    let (desk, flags) = (Desk::new(), format!("{SYNC} --epochs 40 --ensemble 3 --refit"));
    desk.run(&format!("train {flags} --out whole"), 0);
    for (line, stage) in
        [(format!("train {flags}"), "model 3 of 3"), ("train --resume".into(), "2 of 3 again")]
    {
        let (mut child, mut lines) =
            start(&desk, &format!("{line} --out cut --checkpoint-interval 0.002"), 0);
        assert!(
            lines.any(|line| line.contains(stage)) && lines.any(|line| line.starts_with("epoch"))
        );
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let (_, progress) = desk.run("train --resume --out cut", 0);
    assert!(progress.contains("resumed after"), "{progress}");
    assert!(
        !progress.contains("model 1 of 3") && weights(&desk, "cut") == weights(&desk, "whole"),
        "{progress}"
    );

    let (_, progress) = desk.run("train --resume --out cut --ensemble 4", 0);
    assert_eq!(progress.matches("training model").count(), 2);
    desk.run("train --resume --out cut --ensemble 2", 0);
    assert_eq!(fs::read_dir(desk.0.path().join("cut/members")).unwrap().count(), 3);
}

#[test]
fn files_of_two_runs_never_pass_as_one_model() {
    let desk = Desk::new();
    desk.run(&format!("train {SYNC} --epochs 2 --ensemble 2 --out m"), 0);
    // A crash between the weights and the manifest leaves the earlier manifest.
    let manifest = desk.read("m/model.json").unwrap();
    desk.run("train --resume --out m --refit", 0);
    fs::write(desk.0.path().join("m/model.json"), manifest).unwrap();
    assert!(desk.run("evaluate m", 1).1.contains("resume it"));
    desk.run("train --resume --out m", 0);
    desk.run("evaluate m", 0);

    fs::create_dir(desk.0.path().join("new")).unwrap();
    fs::rename(desk.0.path().join("m/members"), desk.0.path().join("new/members")).unwrap();
    assert!(desk.run("train facts.tsv --out new", 1).1.contains("it has members"));
}

#[test]
fn a_run_from_a_refitted_model_is_refitted_and_keeps_the_better_calibration() {
    let desk = Desk::new();
    let old = desk.json(&format!("train {SYNC} --epochs 20 --refit --out old"));
    let more = (1..7).map(|gap| format!("n60\tplus{gap}\tn{gap}\n")).collect::<Vec<_>>().concat();
    fs::write(
        desk.0.path().join("more.tsv"),
        [more.into(), desk.read("facts.tsv").unwrap()].concat(),
    )
    .unwrap();
    let new = desk.json("train more.tsv --from old");
    assert!(new["refit"] == true && new["epochs"].as_u64() <= Some(5), "{new}");
    assert_eq!((&new["valid_triples"], &new["probabilities"]), (&1.into(), &old["probabilities"]));
}

#[test]
fn a_run_goes_on_from_each_member_with_new_names_and_resumes() {
    let desk = Desk::new();
    let old = desk.json(&format!("train {SYNC} --epochs 30 --ensemble 2 --target plus3 --out old"));
    let more = b"n60\tplus1\tn1\nn60\tplus2\tn2\nn0\tminus1\tn59\n";
    fs::write(
        desk.0.path().join("more.tsv"),
        [&more[..], &desk.read("facts.tsv").unwrap()].concat(),
    )
    .unwrap();
    let from = "train more.tsv --from old --seed 9 --consistency sync --workers 2";
    let new = desk.json(&format!("{from} --epochs 1 --out new"));
    assert!(
        ["targets", "settings/ensemble", "settings/dim", "test/triples"].iter().all(|field| {
            new.pointer(&format!("/{field}")) == old.pointer(&format!("/{field}"))
        })
    );
    assert!(
        new["test"]["mrr"].as_f64().unwrap() > 0.7 * old["test"]["mrr"].as_f64().unwrap(),
        "{new}"
    );
    desk.run("predict new --head n60 --relation minus1", 0);

    desk.run(&format!("{from} --epochs 3 --out whole"), 0);
    desk.run("train --resume --out new --epochs 3", 0);
    assert!(weights(&desk, "new") == weights(&desk, "whole"));

    fs::write(desk.0.path().join("other.tsv"), "a\tplus3\tb\n").unwrap();
    for (line, status, problem) in [
        ("train more.tsv --from old --ensemble 3", 2, "at most 2"),
        ("train more.tsv --from old --model transe", 2, "cannot change"),
        ("train other.tsv --from old", 1, "no entity of the earlier model"),
        ("train --resume --out new --from whole", 1, "other weights"),
        ("train more.tsv --from old --out old", 1, "already holds"),
    ] {
        assert!(desk.run(line, status).1.contains(problem), "{line}");
    }
}
