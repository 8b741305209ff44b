//! Made-up files in the layouts that graph tools and data frames export.

use std::fs;

use ps_kge::{FloatIds, Graph, IdSpaces, Lookup, ReadOptions};

use crate::formats::details;
use crate::reading::{folder, read, read_with};

const TRIPLES: &str = "a,likes,b\nb,knows,c\n";

fn with_nodes(edges: &str, nodes: &str) -> ps_kge::Result<Graph> {
    let folder = folder(&[("edges", edges.as_bytes()), ("nodes", nodes.as_bytes())]);
    Graph::read_with(
        folder.path().join("edges"),
        &ReadOptions::default().nodes(folder.path().join("nodes")),
        0,
    )
}

#[test]
fn gephi_json_lines_and_incomplete_rows_read_like_plain_triples() {
    for text in [
        "Source,Target,Type,Id,Label,Weight\na,b,Directed,0,likes,1\nb,c,Undirected,1,knows,1\n",
        "{\"subject\":\"a\",\"predicate\":\"likes\",\"object\":\"b\"}\n\n{\"object\":\"c\",\"predicate\":\"knows\",\"subject\":\"b\",\"n\":[7]}",
        "// exported today\n[\"a\",\"likes\",\"b\"]\n[\"b\",\"knows\",\"c\"]\n",
        concat!(
            r#"{"type":"relationship","label":"likes","start":{"id":"a"},"end":{"id":"b"}}"#,
            "\n",
            r#"{"type":"relationship","label":"knows","start":{"id":"b"},"end":{"id":"c"}}"#
        ),
        "a,likes,b\nx,likes,\n,,y\nb,knows,c\n",
    ] {
        assert_eq!(read(text).expect(text), read(TRIPLES).unwrap(), "{text}");
    }
    let graph = read("a,likes,b\nx,likes,\n,,y\n").unwrap();
    assert!(
        graph.reading().files[0].incomplete == 2
            && graph.reading().warnings.concat().contains("line 2")
    );
}

#[test]
fn a_table_of_pairs_has_one_relation() {
    let pairs = read("a linked_to b\nb linked_to c\n").unwrap();
    for text in [
        "source,target\na,b\nb,c\n",
        "a\tb\nb\tc\n",
        "# Nodes: 3 Edges: 2\na b\nb c\n",
        "protein1 protein2 combined_score\na b 150\nb c 900\n",
        "drug,disease\na,b\nb,c\n",
        "compound,indication,note\na,b,\nb,c,new\n",
        ",left,right\n0,a,b\n1,b,c\n",
        "drug,disease,label\na,b,1\nb,c,1\nc,x,0\n",
        "a b {}\nb c {}\n",
        "geneA,geneB\na,b\nb,c\n",
        "source,target,Remarks\na,b,checked\nb,c,checked\n",
        "from;to;weight\na;b;2\nb;c;3\n",
        "Source,Target,Type,Id,Label\na,b,Directed,0,\nb,c,Directed,1,\n",
    ] {
        assert_eq!(read(text).expect(text), pairs, "{text}");
    }
    assert_eq!(read("# Graph\n# From To\n0\t1\n1\t2\n").unwrap().train().len(), 2);
    let mut options = ReadOptions::default();
    options.relation_name = Some("binds".into());
    assert_eq!(read_with("a,b\n", &options).unwrap().labels().relations, ["binds"]);
    assert!(
        read_with(TRIPLES, &options)
            .unwrap_err()
            .to_string()
            .contains("names its relations itself")
    );
}

#[test]
fn neo4js_id_spaces_never_merge_and_its_labels_are_types() {
    let edges = ":START_ID(Drug),:END_ID(Disease),:TYPE\n1,1,TREATS\n";
    assert_eq!(details(&read(edges).unwrap()), ["Drug::1: Drug", "Disease::1: Disease"]);
    let graph = with_nodes(edges, "key:ID(Drug),name:string,:LABEL\n1,Fixol,Drug;Salt\n").unwrap();
    assert_eq!(graph.labels().describe(0), "Fixol (Drug::1)");
    assert_eq!(graph.labels().entity_type(0), Some("Drug;Salt"));
    assert_eq!(graph.labels().entity_type(1), Some("Disease"));
    let (lookup, treats) = (Lookup::of(&graph), 0);
    assert_eq!([lookup.head("1", treats).unwrap(), lookup.tail("1", treats).unwrap()], [0, 1]);

    let nodes = (0..600).map(|id| format!("{{\"type\":\"node\",\"id\":{id},\"labels\":[\"T\"],\"properties\":{{\"name\":\"N{id}\"}}}}\n"));
    let link = r#"{"type":"relationship","id":0,"label":"TREATS","start":{"id":1},"end":{"id":2}}"#;
    let graph = read(nodes.collect::<Vec<_>>().concat() + link).unwrap();
    assert_eq!(
        (details(&graph), &*graph.labels().relations[0]),
        (vec!["N1 (1): T".into(), "N2 (2): T".into()], "TREATS")
    );

    let apoc =
        "_id,_labels,name,_start,_end,_type\n0,:Drug:Salt,A,,,\n1,:Disease,B,,,\n,,,0,1,TREATS\n";
    assert_eq!(details(&read(apoc).unwrap()), ["A (0): Drug|Salt", "B (1): Disease"]);
}

#[test]
fn ids_that_could_mean_two_things_need_a_flag() {
    let entities = |text, set: &dyn Fn(&mut ReadOptions)| {
        let mut options = ReadOptions::default();
        set(&mut options);
        read_with(text, &options).unwrap().labels().entities.join(" ")
    };
    let numbered = "drug_id,relation,gene_id\n1,r,2\n2,r,3\n";
    assert!(read(numbered).unwrap_err().to_string().contains("the id 2 is in both"));
    assert_eq!(
        entities(numbered, &|own| own.id_spaces = Some(IdSpaces::Separate)),
        "drug::1 gene::2 drug::2 gene::3"
    );
    assert_eq!(entities(numbered, &|own| own.id_spaces = Some(IdSpaces::Shared)), "1 2 3");
    assert_eq!(entities("source_id,relation,target_id\n1,r,2\n2,r,3\n", &|_| ()), "1 2 3");

    for text in
        ["source_drug,relation,target_gene\n1,r,1\n", "vendor_id,relation,item_id\n1,r,NA\n2,r,1\n"]
    {
        assert!(read(text).unwrap_err().to_string().contains("--id-spaces"), "{text}");
    }
    let long = "{\"head\":100000000000000000001,\"tail\":100000000000000000002}";
    assert_eq!(entities(long, &|_| ()), "100000000000000000001 100000000000000000002");

    let floats = "head,relation,tail\n1,r,2.0\n2,r,\n2,r,1.0\n";
    assert!(read(floats).unwrap_err().to_string().contains("--float-ids"));
    assert_eq!(entities(floats, &|own| own.float_ids = Some(FloatIds::Integers)), "1 2");
    assert_eq!(entities(floats, &|own| own.float_ids = Some(FloatIds::Text)), "1 2.0 2 1.0");
    assert_eq!(entities("{\"head\":1,\"relation\":\"r\",\"tail\":1.0}", &|_| ()), "1");

    let clash = with_nodes("1,r,2\n", "id,name,type\n1,Fixol,drug\n1,BRC,gene\n").unwrap_err();
    assert!(clash.to_string().contains("nodes line 3: the id \"1\" stands for both"));
}

#[test]
fn an_entity_may_have_several_types_and_a_description_is_none() {
    let graph =
        with_nodes("a,r,b\n", "id,name,category\na,Ann,x\na,Ann,y|x\nb,Bo,\"['y', 'z']\"\n")
            .unwrap();
    assert_eq!(details(&graph), ["Ann (a): x|y", "Bo (b): ['y', 'z']"]);
    let graph = read("head,head_type,relation,tail,tail_type\na,x|y,r,b,z\na,y,r,b,z\n").unwrap();
    assert_eq!(details(&graph), ["a: x|y", "b: z"]);
    let graph = with_nodes("a,r,b\n", "a\tAnn\tThe first of them.\nb\tBo\tThe second.\n").unwrap();
    assert_eq!((graph.labels().display_name(0), graph.labels().entity_type(0)), ("Ann", None));
}

#[test]
fn kgtks_literals_are_counted_and_its_labels_are_names() {
    let text = "id\tnode1\tlabel\tnode2\nE1\tQ1\tP31\tQ5\nE2\tQ1\tlabel\t'Eins'@de\nE3\tQ1\tlabel\t'One'@en\n\
                E4\tQ1\tP1\t\"plain\"\nE5\tQ1\tP2\t^2001-01-01T00:00:00Z/11\nE6\tQ1\tP3\t+1.5Q11573\nE7\tQ1\tP4\t@43.2/5.3\n";
    let graph = read(text).unwrap();
    assert_eq!(
        (&graph.labels().entities, graph.reading().files[0].literals),
        (&vec!["Q1".into(), "Q5".into()], 6)
    );
    assert_eq!(graph.labels().display_name(0), "One");
}

#[test]
fn quads_are_triples_and_rdf_gives_names_and_types() {
    let quads = "<e:a> <e:r> <e:b> <e:g> .\n<e:a> <http://www.w3.org/2000/01/rdf-schema#label> \"Ann\"@en <e:g> .\n\
                 <e:a> <http://www.w3.org/1999/02/22-rdf-syntax-ns#type> <e:Person> .\n";
    let trig = b"@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n<e:g> { <e:a> <e:r> <e:b> ; rdfs:label \"Anne\"@fr, \"Ann\" ; a <e:Person> }";
    let graph = read(quads).unwrap();
    assert_eq!(
        (graph.labels().describe(0), graph.labels().entity_type(0)),
        ("Ann (e:a)".into(), Some("e:Person"))
    );
    assert_eq!(Graph::read(folder(&[("train.trig", trig)]).path(), 0).unwrap(), graph);
}

#[test]
fn a_row_of_sif_may_have_many_tails_or_none() {
    let folder = folder(&[("train.sif", b"a pp b c\nlonely\nb pd c\n")]);
    assert_eq!(Graph::read(folder.path(), 0).unwrap(), read("a,pp,b\na,pp,c\nb,pd,c").unwrap());
}

#[test]
fn a_table_in_several_files_is_read_whole_or_not_at_all() {
    let (first, second) =
        (&b"head,relation,tail\na,likes,b\n"[..], &b"head,relation,tail\nb,knows,c\n"[..]);
    let spark = folder(&[]);
    let inner = spark.path().join("edges.csv");
    fs::create_dir(&inner).unwrap();
    let parts = [
        ("part-0-x.csv", first),
        ("part-1-x.csv", b"head,relation,tail\n"),
        ("part-2-x.csv", second),
        ("_SUCCESS", b""),
    ];
    for (name, bytes) in parts {
        fs::write(inner.join(name), bytes).unwrap();
    }
    let shards =
        folder(&[("train-00000-of-00002-ab.csv", first), ("train-00001-of-00002-cd.csv", second)]);
    for path in [spark.path(), &inner, shards.path()] {
        assert_eq!(Graph::read(path, 0).unwrap(), read(TRIPLES).unwrap());
    }
    let error = |files| Graph::read(folder(files).path(), 0).unwrap_err().to_string();
    let half = [("train-00000-of-00002.csv", first)];
    assert!(error(&half).contains("1 of the 2 parts"));
    let folds = [("train_1.csv", first), ("train_2.csv", second)];
    assert!(error(&folds).contains("keep one"));
    let packed = folder(&[("train.csv", first), ("test.snappy.parquet", second)]);
    assert_eq!(Graph::read(packed.path(), 0).unwrap().test().len(), 1);
}

#[test]
fn a_libkge_folder_reads_with_its_names() {
    let files = [
        ("entity_ids.del", &b"0\tc\n1\ta\n2\tb\n"[..]),
        ("relation_ids.del", b"0\tknows\n1\tlikes\n"),
        ("train.del", b"1\t1\t2\n2\t0\t0\n"),
    ];
    assert_eq!(Graph::read(folder(&files).path(), 0).unwrap(), read(TRIPLES).unwrap());
}

#[test]
fn an_ordinary_space_finds_any_other_unless_both_names_exist() {
    let graph = read("a\u{a0}b,is\u{202f}in,c\u{a0}d\nc d,r,e f\n").unwrap();
    let lookup = Lookup::new(graph.labels());
    let found = ["a b", "c\u{a0}d", "c d", "e\u{3000}f"].map(|name| lookup.entity(name).unwrap());
    assert_eq!((found, lookup.relation("is in").unwrap()), ([0, 1, 2, 3], 0));
}

#[test]
fn a_suggested_name_is_found_as_it_is_printed() {
    for name in ["मधुमेह", "ไข้หวัด", "می\u{200c}شود", "Crohn's\u{a0}disease"]
    {
        let graph = read(format!("{name},r,x\nx,r,y\n")).unwrap();
        let lookup = Lookup::new(graph.labels());
        let error = lookup.entity(&format!("{name}s")).unwrap_err().to_string();
        let suggested = error.rsplit('"').nth(1).unwrap();
        assert_eq!(lookup.entity(suggested).unwrap(), 0, "{error}");
    }
}

#[test]
fn only_unicodes_equal_forms_are_one_name_and_near_twins_are_reported() {
    let graph = read("caf\u{e9},r,Ann B\ncafe\u{301},R,ann\u{a0}B\nx,r,#N/A\n").unwrap();
    assert_eq!(graph.labels().entities, ["caf\u{e9}", "Ann B", "ann\u{a0}B", "x", "#N/A"]);
    assert_eq!(Lookup::new(graph.labels()).entity("cafe\u{301}").unwrap(), 0);
    assert!(
        read("a,r,b\n\u{ff41},r,b.\n").unwrap().reading().warnings.concat().contains("2 in all")
    );
    let warnings = graph.reading().warnings.concat();
    assert!(
        ["\"Ann B\" and", "\"r\" and \"R\"", "\"#N/A\""].iter().all(|part| warnings.contains(part)),
        "{warnings}"
    );
}
