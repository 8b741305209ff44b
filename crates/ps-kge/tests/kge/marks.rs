//! Columns and files that mark triples as false, or give their splits.

use ps_kge::{Graph, HeldOut, ReadOptions, Split};

use crate::reading::{folder, read, read_with};

/// The names of the true and of the false triples of each split.
fn contents(graph: &Graph) -> [[Vec<String>; 3]; 2] {
    let labels = graph.labels();
    let name = |triple: &ps_kge::TripleSample| {
        labels.describe(triple.head) + &labels.describe(triple.tail)
    };
    [Graph::split, Graph::false_triples]
        .map(|of| Split::ALL.map(|split| of(graph, split).iter().map(name).collect()))
}

/// Three rows with these values in a further column. The last row is `c r a`.
fn table(title: &str, [first, second, third]: [&str; 3]) -> String {
    format!("head,relation,tail,{title}\na,r,b,{first}\nb,r,c,{second}\nc,r,a,{third}\n")
}

#[test]
fn a_row_that_a_known_column_marks_as_false_is_never_a_true_triple() {
    for (title, values) in [
        ("negated", ["", "False", "True"]),
        ("is_negated", ["0", "nan", "1.0"]),
        ("negated:boolean", ["false", "false", "true"]),
        ("negated", ["FALSCH", "FALSCH", "WAHR"]),
        ("Negation", ["", "", "NOT"]),
        ("qualifier", ["enables", "", "NOT|enables"]),
        ("label", ["1", "1", "-1"]),
        ("label", ["positive", "positive", "negative"]),
        ("y", ["1.00", "1e0", "0.00"]),
        ("label", ["SUPPORTS", "SUPPORTS", "REFUTES"]),
        ("is_true", ["yes", "Y", "no"]),
    ] {
        let [[train, ..], [false_train, ..]] = contents(&read(table(title, values)).expect(title));
        assert_eq!(
            (train, false_train),
            (vec!["ab".into(), "bc".into()], vec!["ca".into()]),
            "{title}"
        );
    }
}

#[test]
fn a_column_that_may_negate_is_refused_by_name_until_a_flag_settles_it() {
    for (title, values) in [
        ("retracted", ["", "", "True"]),
        ("sign", ["1", "1", "-1"]),
        ("status", ["confirmed", "likely", "refuted"]),
        ("association", ["associated", "ambiguous", "not associated"]),
        ("status", ["valid", "valid", "invalid"]),
        ("label", ["seen", "seen", "made up"]),
        ("holds", ["1", "1", ""]),
        ("label", ["1", "unknown", "0"]),
        ("negated", ["", "", "x"]),
        ("outcome", ["approved", "approved", "failed"]),
        ("negative_finding", ["x", "x", "y"]),
    ] {
        let text = table(title, values);
        assert!(
            read(&text).expect_err(title).to_string().contains(&format!("--ignore-column {title}"))
        );
        let mut options = ReadOptions::default();
        options.ignored_columns = vec![title.to_uppercase()];
        assert_eq!(read_with(&text, &options).unwrap().train().len(), 3);
        (options.ignored_columns, options.false_if) =
            (vec![], vec![format!("{title}={}", values[2]).parse().unwrap()]);
        assert_eq!(contents(&read_with(&text, &options).unwrap())[1][0], ["ca"]);
    }
}

#[test]
fn columns_that_cannot_negate_are_left_alone_and_a_mistyped_flag_is_an_error() {
    for (title, values) in [
        ("weight", ["1"; 3]),
        ("count", ["0", "1", "2"]),
        ("directed", ["True", "False", "True"]),
        ("note", ["", "", "new"]),
    ] {
        assert_eq!(read(table(title, values)).expect(title).train().len(), 3);
    }
    for (rule, expected) in [("lable=0", "no column \"lable\""), ("note=0", "no row has \"0\"")] {
        let mut options = ReadOptions::default();
        options.false_if = vec![rule.parse().unwrap()];
        assert!(
            read_with(table("note", ["x"; 3]), &options)
                .unwrap_err()
                .to_string()
                .contains(expected)
        );
    }
}

#[test]
fn a_mark_counts_wherever_its_first_value_stands() {
    let rows = |row: fn(u32) -> String| (0..3000).map(row).collect::<String>();
    let csv = |title| {
        format!(
            "head,relation,tail,{title}\n{}e1,r,e0,true\n",
            rows(|n| format!("e{n},r,e{},\n", n + 1))
        )
    };
    let json =
        rows(|n| format!("{{\"head\":\"e{n}\",\"relation\":\"r\",\"tail\":\"e{}\"}}\n", n + 1))
            + r#"{"negated":true,"tail":"e0","relation":"r","head":"e1"}"#;
    for text in [csv("negated"), json] {
        let graph = read(text).unwrap();
        assert_eq!(
            (graph.triples().count(), &contents(&graph)[1][0]),
            (3000, &vec!["e1e0".into()])
        );
    }
    assert!(read(csv("withdrawn")).unwrap_err().to_string().contains("line 3002"));
    let late = format!(
        "source,target,label\n{}e1,e0,7\n",
        rows(|n| format!("e{n},e{},{}\n", n + 1, n % 2))
    );
    assert!(read(late).unwrap_err().to_string().contains("--columns source,label,target"));
}

#[test]
fn a_flag_adds_to_what_a_column_is_known_to_say_and_advice_covers_every_denial() {
    let mut options = ReadOptions::default();
    options.false_if = vec!["negated=unknown".parse().unwrap()];
    let graph =
        read_with(table("negated", ["false", "true", "unknown"]) + "a,r,c,\n", &options).unwrap();
    assert_eq!(
        (&contents(&graph)[0][0], graph.false_triples(Split::Train).len()),
        (&vec!["ab".into(), "ac".into()], 2)
    );
    let advice = read(table("status", ["ok", "retracted", "refuted"])).unwrap_err().to_string();
    assert!(
        advice.contains("say --false-if status=retracted --false-if status=refuted\n"),
        "{advice}"
    );
}

#[test]
fn columns_are_judged_over_all_files_of_a_data_set() {
    let parts = |first: &str, second: &str| {
        Graph::read(
            folder(&[("part-0.csv", first.as_bytes()), ("part-1.csv", second.as_bytes())]).path(),
            0,
        )
    };
    assert_eq!(contents(&parts("a,r,b,1\n", "b,r,a,0\n").unwrap())[1][0], ["ba"]);
    for (header, first, second, expected) in [
        ("head,relation,tail,verified\n", "a,r,b,true", "b,r,a,false", "--ignore-column verified"),
        ("drug_id,relation,gene_id\n", "1,r,2", "2,r,1", "--id-spaces"),
        ("head,relation,tail\n", "1,r,2", "2.0,r,1.0", "--float-ids"),
        ("", "tail,relation,head\na,r,b", "b,r,c", "only some parts"),
    ] {
        let error = parts(&format!("{header}{first}"), &format!("{header}{second}"))
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected), "{error}");
    }
    let data = folder(&[("train.csv", b"a,r,b\n"), ("test.txt.bz2", b"")]);
    assert!(
        Graph::read(data.path(), 0)
            .unwrap()
            .reading()
            .warnings
            .concat()
            .contains("test.txt.bz2 is not read")
    );
}

#[test]
fn a_graph_is_the_same_as_without_its_false_rows() {
    let graph = read("source,target,label\nx,b,0\na,b,1\nb,c,1\nb,c,0\n").unwrap();
    assert_eq!(graph, read("source,target\na,b\nb,c\n").unwrap());
    assert_eq!(graph.reading().files[0].false_triples, 2);
    assert!(graph.reading().warnings.concat().contains("both as true and as false"));
}

#[test]
fn labelled_splits_and_files_of_negatives_keep_their_false_triples_apart() {
    let train = ("train.tsv", &b"a\tr\tb\nb\tr\tc\n"[..]);
    let labelled = folder(&[
        train,
        ("dev.tsv", b"a\tr\tc\t1\nb\tr\ta\t-1\n"),
        ("test.tsv", b"c\tr\tb\t0\nc\tr\ta\t1\n"),
    ]);
    let apart = folder(&[
        train,
        ("valid.txt", b"a\tr\tc\n"),
        ("valid_negatives.txt", b"b\tr\ta\n"),
        ("test.txt", b"c\tr\ta\n"),
        ("neg-test.txt", b"c\tr\tb\n"),
    ]);
    for folder in [labelled, apart] {
        let graph = Graph::read(folder.path(), 0).unwrap();
        assert_eq!(
            contents(&graph).map(|splits| splits.map(|names| names.concat())),
            [["abbc", "ac", "ca"], ["", "ba", "cb"]]
        );
        let held_out = HeldOut::read(folder.path(), &ReadOptions::default(), &graph).unwrap();
        assert_eq!(
            (&*held_out.triples, &*held_out.false_triples),
            (graph.test(), graph.false_triples(Split::Test))
        );
    }
}

#[test]
fn a_tables_own_split_is_kept() {
    for text in [
        table("split", ["train", "Dev", "TEST"]),
        table("part", ["", "validation", "testing"]),
        table("fold", ["trn", "eval", "test_set"]),
        table("is_valid,is_test", ["0,0", "1,0", "0,1"]),
        table("train_mask,val_mask", ["True,False", "False,True", "False,False"]),
        "a,r,b,train\nb,r,c,valid\nc,r,a,test\n".into(),
    ] {
        assert_eq!(
            contents(&read(&text).expect(&text))[0].each_ref().map(|names| names.concat()),
            ["ab", "bc", "ca"],
            "{text}"
        );
    }
    assert!(
        read(table("split", ["0", "1", "2"]))
            .unwrap_err()
            .to_string()
            .contains("--ignore-column split")
    );
}
