//! Files as people have them.

use std::fs;

use ps_kge::{Graph, HeldOut, Result, TripleSample};
use tempfile::TempDir;

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Graph> {
    Graph::read(folder(&[("facts.tsv", bytes.as_ref())]).path().join("facts.tsv"), 0)
}

#[test]
fn line_ends_marks_headers_padding_and_repeats_change_nothing() {
    let clean = read("a b\tr\tc\nc\tr\ta b\n").unwrap();
    assert_eq!(clean.labels().entities, ["a b", "c"]);
    for text in [
        "a b\tr\tc\r\nc\tr\ta b",
        "\u{feff}a b\tr\tc\n\n\t\t\nc\tr\ta b\t\n",
        " a b\u{a0}\t r\tc\u{a0}\nc\tr\ta b\n",
        "\"a b\"\t\"r\"\t\"c\"\nc\tr\ta b\n",
        "Head\tRelation\tTail\na b\tr\tc\nc\tr\ta b\na b\tr\tc\n",
        "object\tsubject\tpredicate\nc\ta b\tr\na b\tc\tr\n",
    ] {
        assert_eq!(read(text).unwrap(), clean, "{text:?}");
    }
}

#[test]
fn names_are_opaque_text() {
    let graph = read("nan\tr\tNA\nnull\tr\t007\n7\tr\t7.0\n").unwrap();
    assert_eq!(graph.labels().entities, ["nan", "NA", "null", "007", "7", "7.0"]);
}

#[test]
fn a_malformed_line_is_named_with_its_file() {
    let long = vec![b'x'; 2 << 20];
    let cases: [(&[u8], &str); 7] = [
        (b"a\tr\tb\n\na r b\n", "facts.tsv line 3: expected 3 fields, found 1"),
        (b"a\tr\tb\tc\td\n", "facts.tsv line 1: expected 3 fields, found 5"),
        (b"a\t\tb\n", "facts.tsv line 1: a field is empty"),
        (b"a\tr\tb\ncaf\xe9\tr\tb\n", "facts.tsv line 2: this is not UTF-8"),
        (b"a\tr\tb\rc\tr\td\r", "facts.tsv line 1: there is a carriage return"),
        (&long, "facts.tsv line 1: a line can have at most"),
        (b"\n", "facts.tsv: it holds no triples"),
    ];
    for (bytes, expected) in cases {
        let error = read(bytes).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_folder_keeps_its_splits_and_their_unseen_entities() {
    let folder = folder(&[
        ("train.txt", b"a\tr\tb\n"),
        ("VALID.TSV", b"b\tr\ta\n"),
        ("test", b"a\tr\tnew\nb\tr\tb\n"),
    ]);
    let graph = Graph::read(folder.path(), 0).unwrap();
    assert_eq!(
        [graph.train().len(), graph.valid().len(), graph.test().len(), graph.unseen_in_test()],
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
    assert_eq!(sorted(&HeldOut::read(&path, &graph).unwrap().facts), sorted(graph.test()));
}

#[test]
fn held_out_facts_with_unknown_names_are_counted() {
    let graph = read("a\tr\tb\n").unwrap();
    let folder = folder(&[("new", b"a\tr\tb\nb\tr\ta\nb\tr\tstranger\nb\tother\ta\n")]);
    let held_out = HeldOut::read(folder.path().join("new"), &graph).unwrap();
    assert_eq!(
        (held_out.facts, held_out.unknown, held_out.seen),
        (vec![TripleSample::new(1, 0, 0)], 2, 1)
    );
}

#[test]
fn a_folder_of_test_facts_is_ranked_without_those_that_were_trained_on() {
    let graph = read("a\tr\tb\n").unwrap();
    let held_out =
        HeldOut::read(folder(&[("test.txt", b"a\tr\tb\nb\tr\ta\n")]).path(), &graph).unwrap();
    assert_eq!((held_out.facts, held_out.seen), (vec![TripleSample::new(1, 0, 0)], 1));
}
