//! From a file of facts to predictions, on a made-up graph of drugs, genes and diseases.

use std::fmt::Write;
use std::fs;

use serde_json::Value;

use crate::Desk;

/// Drugs, genes and diseases fall into six groups. Within its group, each drug binds each gene and treats
/// each disease, but for drug 0 and disease 0.
fn desk() -> Desk {
    let (desk, mut edges, mut nodes) =
        (Desk::new(), "source,relation,target\n".to_owned(), "id,name,type\n".to_owned());
    for a in 0..36 {
        for b in (a % 6..36).step_by(6) {
            writeln!(edges, "c{a},binds,g{b}\nd{a},involves,g{b}").unwrap();
            edges.extend((a + b > 0).then(|| format!("c{a},treats,d{b}\n")));
        }
        writeln!(nodes, "c{a},=Drug {a},drug\ng{a},<b>Gene {a},gene\nd{a},Disease {a},disease")
            .unwrap();
    }
    for (name, text) in [("edges.csv", edges), ("nodes.csv", nodes)] {
        fs::write(desk.0.path().join(name), text).unwrap();
    }
    desk
}

const TRAIN: &str = "train edges.csv --nodes nodes.csv --target treats --dim 16 --epochs 30 --workers 1 --consistency sync --out m";

fn column(answer: &Value, name: &str) -> Vec<String> {
    let rows = answer.as_object().unwrap().values().next().unwrap().as_array().unwrap();
    rows.iter().map(|row| row[name].to_string().replace('"', "")).collect()
}

#[test]
fn a_refitted_model_keeps_its_held_out_score_and_finds_the_missing_fact() {
    let desk = desk();
    let trained = desk.json(&format!("{TRAIN} --refit"));
    let test = &trained["test"];
    assert_eq!(
        (&test["triples"], &test["relations"][0]["relation"]),
        (&21.into(), &"treats".into())
    );
    assert!(
        test["mrr"].as_f64().unwrap() > 0.8 && test["baseline"]["mrr"].as_f64().unwrap() < 0.2,
        "{test}"
    );
    assert_eq!(desk.json("evaluate m")["test"], *test);
    assert!(desk.run("evaluate m edges.csv", 1).1.contains("no triple to test on"));

    let best = |flags: &str| desk.json(&format!("predict m --relation treats --top 1 {flags}"));
    for flags in ["", "--head c0 --novel", "--tail d0 --novel"] {
        assert_eq!(
            ["head", "tail_name", "known"].map(|name| column(&best(flags), name).concat()),
            ["c0", "Disease 0", "false"]
        );
    }
    let all = desk.json("predict m --relation treats --head c1 --top 999");
    assert!(column(&all, "tail").iter().all(|tail| tail.starts_with('d')));
    assert_eq!(column(&all, "known"), [["true"; 6].as_slice(), &["false"; 30]].concat());
}

#[test]
fn candidates_queries_neighbours_and_exports_work_and_names_stay_text() {
    let desk = desk();
    desk.run(TRAIN, 0);
    fs::write(desk.0.path().join("some"), "name\nDisease 2\nd7\nnobody\n").unwrap();
    fs::write(desk.0.path().join("asked"), "=Drug 1,treats,?\n,treats,Disease 3\n").unwrap();
    let (_, warning) = desk.run("predict m --relation treats --head c1 --candidates some", 0);
    assert!(warning.contains("\"nobody\""));
    assert_eq!(
        column(&desk.json("predict m --relation treats --head c1 --candidates some"), "tail"),
        ["d7", "d2"]
    );
    assert!(
        column(&desk.json("predict m --relation treats --candidates some"), "tail")
            .iter()
            .all(|tail| tail == "d7" || tail == "d2")
    );
    let group = |id: &String| id[1..].parse::<u32>().unwrap() % 6;
    let answers = desk.json("predict m --queries asked --top 2");
    assert!(
        column(&answers, "head")
            .iter()
            .chain(&column(&answers, "tail"))
            .map(group)
            .eq([1, 1, 3, 3, 1, 1, 3, 3])
    );
    assert!(
        column(&desk.json("similar m g2 --top 5"), "entity")
            .iter()
            .all(|id| id.starts_with('g') && group(id) == 2)
    );
    assert!(
        desk.run("predict m --relation treat --head c1", 1).1.contains("did you mean \"treats\"")
    );

    assert!(
        desk.run("predict m --relation treats --head c1 --csv", 0)
            .0
            .contains("\n1,1,c1,'=Drug 1,treats,")
    );
    desk.run("export m", 0);
    let text = |path| String::from_utf8(desk.read(path).unwrap()).unwrap();
    assert!(text("m/export/entities.tsv").contains("\nc0\t'=Drug 0\tdrug\t"));
    assert_eq!(desk.read("m/export/entities.npy").unwrap().len(), 128 + 108 * 16 * 4);
    assert!(desk.run("export m", 1).1.contains("already holds"));
    let report = text("m/report.html");
    assert!(
        report.contains("&#60;b&#62;Gene 3")
            && !report.contains("<b>Gene")
            && !["://", "src=", "href="].iter().any(|outside| report.contains(outside))
    );
}

#[test]
fn training_that_diverges_keeps_its_last_good_weights() {
    let desk = Desk::new();
    let train = "train facts.tsv --workers 1 --consistency sync --dim 8 --epochs 2 --out m";
    desk.run(train, 0);
    let good = desk.read("m/model.safetensors");
    // An enormous row on the server has the effect of a step that was too long.
    let storage = ps_coordinator::Storage::new(desk.0.path().join("m/checkpoints"));
    let server = ps_coordinator::ParameterServer::builder().storage(storage).start().unwrap();
    ps_worker::Client::builder(server)
        .guest("test")
        .unwrap()
        .assign_rows("entities", [0], vec![1e18_f32; 8])
        .unwrap();
    fs::remove_file(desk.0.path().join("m/model.safetensors")).unwrap();
    let (_, error) = desk.run("train --resume --out m --epochs 5", 1);
    assert!(
        error.contains("lower learning rate") && error.contains("from before that are saved"),
        "{error}"
    );
    assert!(desk.read("m/model.safetensors") == good);
}
