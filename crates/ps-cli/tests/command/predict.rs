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
        writeln!(nodes, "c{a},=Drug {a},drug\ng{a},Gene {a},gene\nd{a},<i>Disease {a},disease")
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
            ["c0", "<i>Disease 0", "false"]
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
    fs::write(desk.0.path().join("some"), "name\n<i>Disease 2\nd7\nnobody\n").unwrap();
    fs::write(desk.0.path().join("asked"), "=Drug 1,treats,?\n,treats,<i>Disease 3\n").unwrap();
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
        report.contains("&#60;i&#62;Disease 0")
            && !report.contains("<i>")
            && !["://", "src=", "href="].iter().any(|outside| report.contains(outside))
    );
}

#[test]
fn score_keeps_the_order_of_its_file_and_marks_what_it_cannot_score() {
    let desk = desk();
    desk.run(&format!("{TRAIN} --refit"), 0);
    let asked = "head,relation,tail,label\nc0,treats,d1,0\nc0,cures,d0,1\n=Drug 0,treats,d0,1\nc0,treats,d1,0\nc1,binds,g1,1\nd0,treats,d1,1\n";
    fs::write(desk.0.path().join("asked"), asked).unwrap();
    let scored = desk.json("score m asked");
    let rows = scored["triples"].as_array().unwrap();
    let probability = |row: usize| rows[row]["probability"].as_f64();
    assert!(
        probability(0).unwrap() < 0.5 && probability(2).unwrap() > 0.9 && rows[0] == rows[3],
        "{scored}"
    );
    assert_eq!(
        (&rows[2]["head"], &rows[2]["rank"], probability(4)),
        (&"c0".into(), &1.into(), None)
    );
    assert!(
        rows[1]["score"].is_null()
            && rows[1]["problem"].as_str().unwrap().contains("no relation \"cures\"")
    );
    assert!(
        rows[4]["known"] == true && rows[5]["problem"].as_str().unwrap().contains("never a head")
    );
    assert_eq!(scored["probabilities"]["calibrated_against"], "corruptions");

    let (predicted, _) = desk.run("predict m --relation treats --top 3 --csv", 0);
    fs::write(desk.0.path().join("predicted"), predicted).unwrap();
    let best = &desk.json("predict m --relation treats")["predictions"][0];
    assert_eq!(desk.json("score m predicted")["triples"][0]["probability"], best["probability"]);

    let measured = &desk.json("evaluate m asked")["test"]["classification"];
    assert_eq!((&measured["false_triples"], &measured["true_triples"]), (&1.into(), &2.into()));
}

#[test]
fn one_bad_query_stops_no_other_and_the_relations_between_two_entities_are_ranked() {
    let desk = desk();
    desk.run(TRAIN, 0);
    fs::write(desk.0.path().join("asked"), "c1,treats,?\nc99,treats,?\nd1,treats,?\n").unwrap();
    fs::write(desk.0.path().join("some"), ",id,note\n0,d1,x\n1,d2,y\n").unwrap();
    let line = "predict m --queries asked --candidates some";
    assert_eq!(column(&desk.json(line), "query"), ["1", "1", "3", "3"]);
    let (_, notes) = desk.run(line, 0);
    assert!(
        notes.contains("asked line 2: the graph has no entity \"c99\"")
            && notes.contains("never a head"),
        "{notes}"
    );

    let ring = Desk::new();
    ring.run("train facts.tsv --epochs 20 --out m", 0);
    let relations = column(&ring.json("predict m --head n5 --tail n9"), "relation");
    assert_eq!((relations.len(), &*relations[0]), (6, "plus4"));
    for flags in
        ["", "--head n1", "--head n1 --relation plus1 --tail n2", "--relation plus1 --columns hrt"]
    {
        ring.run(&format!("predict m {flags}"), 2);
    }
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
