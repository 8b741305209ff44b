//! Tables of text as people have them.

use std::fs;

use ps_kge::{Graph, ReadOptions, Result};
use tempfile::TempDir;

pub(crate) const CLEAN: &str = "café au lait\tr\tb, c\nb, c\ts\td\nd\tr\t#e\n#e\ts\tsay \"hi\"\n";
const CSV: &str = "café au lait,r,\"b, c\"\n\"b, c\",s,d\nd,r,#e\n#e,s,\"say \"\"hi\"\"\"\n";

pub(crate) fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

pub(crate) fn read_with(bytes: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Graph> {
    Graph::read_with(folder(&[("facts", bytes.as_ref())]).path().join("facts"), options, 0)
}

pub(crate) fn read(bytes: impl AsRef<[u8]>) -> Result<Graph> {
    read_with(bytes, &ReadOptions::default())
}

/// [`CLEAN`] with each row laid out anew.
fn laid_out(row: impl Fn(&str, &str, &str) -> String) -> String {
    CLEAN
        .lines()
        .map(|line| line.split('\t').collect::<Vec<_>>())
        .map(|cells| row(cells[0], cells[1], cells[2]) + "\n")
        .collect()
}

fn columns(text: &str) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.columns = Some(text.parse().unwrap());
    options
}

#[test]
fn separators_quotes_line_ends_titles_headers_and_extra_columns_change_nothing() {
    let clean = read(CLEAN).unwrap();
    assert_eq!(clean.labels().entities, ["café au lait", "b, c", "d", "#e", "say \"hi\""]);
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let mut texts = vec![
        CSV.into(),
        format!("0,1,2\n{CSV}"),
        format!("drug,relation,disease\n{CSV}"),
        CLEAN.replace('\n', "\r\n"),
        CSV.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\t\n\n\t\t\n"),
        CLEAN.replace('\t', "\u{a0} \t "),
        CLEAN.replace('\t', ";"),
        CLEAN.replace('\t', " | "),
        CLEAN.repeat(2),
        format!("\u{feff}{CSV}"),
        format!("My graph\n\n# made\tby\thand\n{CLEAN}"),
        format!("My graph,,\n,,\nHead,RELATION,Tail\n# a comment\n{CSV}"),
        format!(
            "sep=,\nExported, today\nsource,relation,target\n{CSV}source,relation,target\n{CSV}"
        ),
        "# head\ttail\trelation\n".to_owned() + &laid_out(|h, r, t| format!("{h}\t{t}\t{r}")),
        "\tObject\tsource\tSubject\tpredicate\n".to_owned()
            + &laid_out(|h, r, t| format!("1\t{t}\tweb\t{h}\t{r}")),
        "head;relation;tail;note\n".to_owned()
            + &laid_out(|h, r, t| format!("{h};{r};{t};\"two\nlines\"")),
        laid_out(|h, r, t| format!("{h}\t{r}\t{t}\t0.5\t2020-01-31")),
    ];
    texts.extend(
        ["\t", ",", ";", " ", "   "].map(|gap| laid_out(|h, r, t| [h, r, t].map(quoted).join(gap))),
    );
    for text in texts {
        assert_eq!(read(&text).expect(&text), clean, "{text:?}");
    }
}

#[test]
fn text_is_utf_8_unless_its_mark_or_a_flag_says_otherwise() {
    let units = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let (marked, clean) = (format!("\u{feff}{CSV}"), read(CLEAN).unwrap());
    for bytes in [units(&marked, u16::to_le_bytes), units(&marked, u16::to_be_bytes), marked.into()]
    {
        assert_eq!(read(&bytes).unwrap(), clean);
        assert_eq!(read_with(bytes, &ReadOptions::default().encoding("gbk")).unwrap(), clean);
    }
    let legacy: Vec<_> = CSV.chars().map(|letter| letter as u8).collect();
    for (bytes, label) in [(units(CSV, u16::to_le_bytes), "utf-16le"), (legacy.clone(), "latin1")] {
        assert!(read(&bytes).unwrap_err().to_string().contains("facts line 1: this is not"));
        assert_eq!(read_with(bytes, &ReadOptions::default().encoding(label)).unwrap(), clean);
    }
    let late = [&b"a,r,b\n".repeat(50_000), &legacy[..]].concat();
    for options in [ReadOptions::default(), ReadOptions::default().encoding("utf-8")] {
        let error = read_with(&late, &options).unwrap_err().to_string();
        assert!(error.contains("line 50001") && error.contains("--encoding"), "{error}");
    }
    assert!(read_with(CSV, &ReadOptions::default().encoding("morse")).is_err());
}

#[test]
fn names_are_opaque_text() {
    let graph = read("nan\tr\tNA\nnull\tr\t007\n7\tr\t7.0\n\"Al\" Y\tr\t\"open\n").unwrap();
    assert_eq!(
        graph.labels().entities,
        ["nan", "NA", "null", "007", "7", "7.0", "\"Al\" Y", "\"open"]
    );
}

#[test]
fn flags_settle_what_is_ambiguous() {
    let (clean, wide) = (read(CLEAN).unwrap(), laid_out(|h, r, t| format!("x\t{t}\t{h}\t{r}")));
    assert!(read(&wide).unwrap_err().to_string().contains("--columns"));
    assert_eq!(read_with(&wide, &columns("3,4,2")).unwrap(), clean);
    assert_eq!(
        read_with(format!("n\tGene\tDrug\tacts\n{wide}"), &columns("drug, acts, gene")).unwrap(),
        clean
    );
    assert_eq!(
        read_with(laid_out(|h, r, t| format!("{h}\t{t}\t{r}")), &columns("htr")).unwrap(),
        clean
    );

    let mut options = ReadOptions::default();
    assert!(read("a,b;r;c,d\n").unwrap_err().to_string().contains("--separator"));
    (options.separator, options.no_header) = (Some(b';'), true);
    assert_eq!(read_with("head;relation;tail\na,b;r;c,d\n", &options).unwrap().train().len(), 2);
}

#[test]
fn an_unknown_header_and_a_likely_other_order_are_warned_of() {
    let rows = |row: fn(u32) -> String| (0..30).map(row).collect::<String>();
    let warnings = |text: String| read(text).unwrap().reading().warnings.concat();
    assert!(
        warnings("drug,acts,gene\n".to_owned() + &rows(|n| format!("d{n},r,g{n}\n")))
            .contains("--columns drug,acts,gene")
    );
    assert!(warnings(rows(|n| format!("d{n},g{n},r\n"))).contains("--columns htr"));
    assert_eq!(warnings(rows(|n| format!("d{n},r,g{n}\n"))), "");
}

#[test]
fn rows_and_columns_that_may_have_been_mistaken_are_warned_of() {
    let rows = |row: fn(u32) -> String| (0..30).map(row).collect::<String>();
    for (text, expected) in [
        ("#ai,r,#ml\na,r,b\n".into(), "line 1 was skipped"),
        ("cat,has,fur\nstart,type,end\na,r,b\n".into(), "line 1 was skipped"),
        (rows(|n| format!("d{n},r,g{n},{}\n", n % 2)), "taken as false (15 in all)"),
        (
            "drug,relation,target,source\n".to_owned()
                + &rows(|n| format!("d{n},r,g{n},bank{}\n", n % 2)),
            "the head has only 2 names",
        ),
    ] {
        assert!(read(&text).unwrap().reading().warnings.concat().contains(expected), "{text}");
    }
    let mut options = ReadOptions::default();
    options.no_header = true;
    assert_eq!(read_with("# A title\n#ai,r,#ml\na,r,b\n", &options).unwrap().train().len(), 2);
}

#[test]
fn what_is_malformed_is_named_with_its_file_and_line() {
    let long = vec![b'x'; 17 << 20];
    let cases: [(&[u8], &str); 15] = [
        (b"{\n\"h\":1,\"r\":2,\"t\":3}\n", "JSON Lines"),
        (b"[[\"a\",\"r\",\"b\"]]\n", "JSON Lines"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 1\n", "Git LFS pointer"),
        (b"<?xml version=\"1.0\"?>\n<rdf:RDF/>", "RDF/XML"),
        (b"a\tr\tb\r\n\r\na r b\r\n", "facts line 3: expected 3 fields, found 1"),
        (b"a,r,b\rc,r,d\rSmith, J,r,b", "facts line 3: expected 3 fields, found 4"),
        (b"a\tr\tb\n# late\n", "only above the first triple"),
        (b"a\t\tb\n", "facts line 1: the relation is empty"),
        (b"a,r,b\nc,r,\"d\ne,r,f\ng,r,\"h\n", "facts line 2: the tail has a line break"),
        (b"source,target,action\na,b,r\n", "--columns"),
        (b"head,head,relation,tail\na,b,c,d\n", "--columns"),
        (b"PK\x03\x04", "workbook"),
        (b"\x1f\x8b\x08\0", "gzip data is damaged"),
        (&long, "at most 16 MiB"),
        (b"\n", "facts: it holds no triples"),
    ];
    for (bytes, expected) in cases {
        let error = read(bytes).expect_err(expected).to_string();
        assert!(error.contains(expected), "{error}");
    }
}
