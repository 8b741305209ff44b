//! Folders of splits, facts that are held out, and what leaks.

use std::fmt::Write;

use ps_coordinator::ParameterServer;
use ps_core::seed;
use ps_kge::{Graph, HeldOut, ReadOptions, Split, TripleSample};

use crate::job::{options, train};
use crate::reading::{folder, read, read_with};

#[test]
fn a_folder_keeps_its_splits_and_their_unseen_entities() {
    let folder = folder(&[
        ("train.txt", b"a\tr\tb\n"),
        ("VALID.TSV", b"b\tr\ta\n"),
        ("test", b"a\tr\tnew\nb\tr\tb\n"),
    ]);
    let graph = Graph::read(folder.path(), 0).unwrap();
    assert_eq!(
        [graph.train().len(), graph.valid().len(), graph.test().len(), graph.audit().unseen],
        [1, 1, 2, 1]
    );
}

#[test]
fn a_folder_needs_exactly_one_training_file() {
    let error = |files| Graph::read(folder(files).path(), 0).unwrap_err().to_string();
    assert!(error(&[("test.txt", b"a\tr\tb\n")]).contains("found no train.txt"));
    assert!(
        error(&[("train.txt", b"a\tr\tb\n"), ("train.tsv", b"a\tr\tb\n")])
            .contains("both train.tsv and train.txt")
    );
}

#[test]
fn one_file_is_split_by_the_seed_and_every_name_stays_in_training() {
    let line =
        |i: u32| format!("e{}\tr{}\te{}\n", i % 150, i % 7, if i < 300 { i * 7 % 149 } else { i });
    let folder = folder(&[("all", (0..400).map(line).collect::<String>().as_bytes())]);
    let path = folder.path().join("all");
    let graph = Graph::read(&path, 1).unwrap();
    assert_eq!([graph.train().len(), graph.valid().len(), graph.test().len()], [360, 20, 20]);
    let trained =
        |entity| graph.train().iter().any(|fact| fact.head == entity || fact.tail == entity);
    assert!((0..graph.labels().entities.len() as u32).all(trained));
    assert_eq!(graph, Graph::read(&path, 1).unwrap());
    assert_ne!(graph.test(), Graph::read(&path, 2).unwrap().test());

    let sorted =
        |facts: &[TripleSample]| facts.iter().copied().collect::<std::collections::BTreeSet<_>>();
    assert_eq!(
        sorted(&HeldOut::read(&path, &ReadOptions::default(), &graph).unwrap().triples),
        sorted(graph.test())
    );
}

#[test]
fn held_out_facts_with_unknown_names_are_counted() {
    let graph = read("a\tr\tb\n").unwrap();
    let folder = folder(&[("new", b"a\tr\tb\nb\tr\ta\nb\tr\tstranger\nb\tother\ta\n")]);
    let held_out =
        HeldOut::read(folder.path().join("new"), &ReadOptions::default(), &graph).unwrap();
    assert_eq!(
        (held_out.triples, held_out.unknown, held_out.seen),
        (vec![TripleSample::new(1, 0, 0)], 2, 1)
    );
}

#[test]
fn a_folder_of_test_facts_is_ranked_without_those_that_were_trained_on() {
    let graph = read("a\tr\tb\n").unwrap();
    let held_out = HeldOut::read(
        folder(&[("test.txt", b"a\tr\tb\nb\tr\ta\n")]).path(),
        &ReadOptions::default(),
        &graph,
    )
    .unwrap();
    assert_eq!((held_out.triples, held_out.seen), (vec![TripleSample::new(1, 0, 0)], 1));
}

#[test]
fn the_usual_names_of_splits_are_found() {
    for names in [
        ["Training.CSV", "dev.txt", "testing.tsv"],
        ["wn-train.txt", "wn_validation.txt", "test_triples.txt"],
    ] {
        let folder = folder(&[
            (names[0], b"a,r,b\n"),
            (names[1], b"b,r,a\n"),
            (names[2], b"a,r,a\n"),
            ("train_log.txt", b""),
        ]);
        let graph = Graph::read(folder.path(), 0).unwrap();
        assert_eq!(Split::ALL.map(|split| graph.split(split).len()), [1; 3]);
    }
}

/// Random facts, each followed by its mirror in the relation `back`.
fn both_ways(back: &str) -> String {
    (0..2000).fold(String::new(), |mut text, number| {
        let [head, tail] = [0, 1].map(|side| seed::derive(side, number) % 300);
        let _ = writeln!(text, "e{head}\tforth\te{tail}\ne{tail}\t{back}\te{head}");
        text
    })
}

#[test]
fn a_random_graph_that_is_stored_in_both_directions_scores_near_chance() {
    for back in ["forth", "back"] {
        let graph = read(both_ways(back)).unwrap();
        assert_eq!((graph.audit().mirrored, graph.warnings(&graph.audit())), (0, vec![]));
        let trained = train(ParameterServer::builder(), &graph, &options(Some(10))).unwrap().0;
        // Chance is 0.02, and with the mirrors in training it scores above 0.5.
        assert!(trained.embeddings.evaluate(&graph).unwrap().overall.mrr < 0.05);
    }
}

#[test]
fn given_splits_that_leak_are_reported() {
    let train = both_ways("back") + "x\tforth\ty\nx\tforth\tz\n";
    let folder = folder(&[
        ("train", train.as_bytes()),
        ("valid", b"x\tback\tx"),
        ("test", b"y\tback\tx\nx\tforth\tz\ny\tforth\tx"),
    ]);
    let graph = Graph::read(folder.path(), 0).unwrap();
    let audit = graph.audit();
    assert_eq!(
        (audit.tested, audit.leaked, audit.mirrored, graph.warnings(&audit).len()),
        (3, 1, 1, 2)
    );
}

#[test]
fn a_rare_target_gets_a_tenth_of_its_facts_for_each_held_out_split() {
    let rare = (0..50).map(|number| format!("e{number}\ttreats\te{}\n", number + 100));
    let mut options = ReadOptions::default();
    options.targets = vec!["treats".into()];
    let graph =
        read_with(both_ways("back") + &rare.collect::<Vec<_>>().concat(), &options).unwrap();
    assert_eq!(Split::ALL.map(|split| graph.targeted(graph.split(split)).len()), [40, 5, 5]);
}

#[test]
fn a_fact_and_its_copy_in_a_duplicate_relation_stay_in_one_part() {
    let pairs = (0..400).map(|n| format!("h{0} r t{1}\nh{0} s t{1}\n", n % 20, n / 20));
    let graph = crate::reading::read(pairs.collect::<Vec<_>>().concat()).unwrap();
    let is_trained = |fact: &ps_kge::TripleSample| {
        graph.train().iter().any(|other| (other.head, other.tail) == (fact.head, fact.tail))
    };
    assert!(!graph.test().is_empty() && !graph.test().iter().any(is_trained));
}
