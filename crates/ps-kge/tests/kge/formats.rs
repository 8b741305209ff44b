//! Other formats, and made-up files in the layouts of real graphs.

use std::io::Write;

use flate2::write::GzEncoder;
use ps_kge::{Graph, Lookup, ReadOptions};

use crate::reading::{folder, read};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn details(graph: &Graph) -> Vec<String> {
    let labels = graph.labels();
    (0..labels.entities.len() as u32)
        .map(|entity| {
            format!("{}: {}", labels.describe(entity), labels.entity_type(entity).unwrap())
        })
        .collect()
}

#[test]
fn rdf_keeps_whole_iris_and_counts_its_literals() {
    let triples = "<http://e.org/a.1> <http://e.org/r> <http://e.org/b.2>. # c\n<http://e.org/a.1> <http://e.org/r> \"x . y\"@en .\n_:n <http://e.org/r> <http://e.org/a.1> .\n";
    let turtle = "@prefix e: <http://e.org/> .\ne:a.1 e:r e:b.2, 7 .\n_:n e:r e:a.1 .";
    let [triples, turtle] = [gzip(triples), turtle.into()].map(|bytes| read(bytes).unwrap());
    assert_eq!(triples.labels().entities, ["http://e.org/a.1", "http://e.org/b.2", "_:n"]);
    assert!(triples == turtle && triples.reading().files[0].literals == 1);
    let anonymous = "@prefix e: <http://e.org/> .\n[] e:r [ e:r e:a ] .";
    assert_eq!(read(anonymous).unwrap(), read(anonymous).unwrap());
    assert!(
        read("@prefix e: <http://e.org/> .\ne:a e:r .").unwrap_err().to_string().contains("line 2")
    );
}

#[test]
fn an_openke_folder_reads_with_its_names() {
    let read_ids = |train: &[u8]| {
        let files = [
            ("entity2id.txt", &b"3\na\t0\nb c\t2\na\t1\n"[..]),
            ("relation2id.txt", b"1\nr 0\n"),
            ("train2id.txt", train),
        ];
        Graph::read(folder(&files).path(), 0)
    };
    assert_eq!(read_ids(b"2\n2 0 0\n0 1 0\n").unwrap(), read("b c\tr\ta\na\tr\ta #1").unwrap());
    assert!(read_ids(b"2\n2 0 0\n").unwrap_err().to_string().contains("cut short"));
    assert!(
        read_ids(b"1\n2 0 1\n")
            .unwrap_err()
            .to_string()
            .contains("line 2: relation2id has no id 1")
    );
}

#[test]
fn hetionets_layout_takes_names_from_a_node_table_and_equal_names_never_merge() {
    let edges = gzip(
        "source\tmetaedge\ttarget\nCompound::1\tCtD\tDisease::1\nCompound::1\tCcSE\tSide Effect::1\n",
    );
    let nodes = b"id\tname\tkind\nCompound::1\tFixol\tDrug\nDisease::1\tAche\tIllness\nSide Effect::1\tAche\tEffect\nGene::9\tG\tGene\n";
    let (folder, mut options) =
        (folder(&[("EDGES.SIF.GZ", &edges), ("nodes.tsv", nodes)]), ReadOptions::default());
    options.nodes = Some(folder.path().join("nodes.tsv"));
    let graph = Graph::read_with(folder.path().join("EDGES.SIF.GZ"), &options, 0).unwrap();
    assert_eq!(
        details(&graph),
        [
            "Fixol (Compound::1): Drug",
            "Ache (Disease::1): Illness",
            "Ache (Side Effect::1): Effect"
        ]
    );
    let lookup = Lookup::new(graph.labels());
    assert_eq!(["Fixol\u{a0}", "Side Effect::1"].map(|name| lookup.entity(name).unwrap()), [0, 2]);
    assert!(lookup.entity("Ache").unwrap_err().to_string().contains("\"Disease::1\" (Illness)"));
    assert!(
        lookup
            .entity("fixal")
            .unwrap_err()
            .to_string()
            .contains("did you mean \"Fixol (Compound::1)\"")
    );
    let lookup = Lookup::new(graph.labels());
    assert_eq!(
        lookup.entity("Fixol (Compound::1)").unwrap(),
        lookup.entity("Compound::1").unwrap()
    );
    assert!(lookup.entity("Other (Compound::1)").is_err());
}

#[test]
fn primekgs_wide_layout_is_keyed_by_index_and_drkgs_has_its_types_in_its_ids() {
    let wide = "relation,display_relation,x_index,x_id,x_type,x_name,x_source,y_index,y_id,y_type,y_name,y_source\n\
        indication,treats,0,17,drug,Fixol,Bank,1,17,disease,\"Ache, mild\",Atlas\n";
    let graph = read(wide).unwrap();
    assert_eq!(details(&graph), ["Fixol (0): drug", "Ache, mild (1): disease"]);
    assert_eq!(graph.labels().relations, ["indication"]);
    assert_eq!(
        details(&read("Gene::1\tdb::binds::Gene:Compound\tCompound::a;b|c\n").unwrap()),
        ["Gene::1: Gene", "Compound::a;b|c: Compound"]
    );
}

#[test]
fn an_id_with_two_types_is_two_entities() {
    let graph =
        read("head,head_type,relation,tail,tail_type\n1,drug,r,1,gene\n2,gene,r,1,gene\n").unwrap();
    assert_eq!(details(&graph), ["1: drug", "gene::1: gene", "2: gene"]);
    assert!(graph.reading().warnings.concat().contains("several types"));
}

#[test]
fn a_node_table_is_keyed_by_the_column_that_has_the_ids_and_must_add_something() {
    let read_nodes = |nodes: &str| {
        let folder =
            folder(&[("train-00000-of-00001.csv", b"a,r,b\n"), ("nodes.csv", nodes.as_bytes())]);
        let mut options = ReadOptions::default();
        options.nodes = Some(folder.path().join("nodes.csv"));
        Graph::read_with(folder.path(), &options, 0)
    };
    for header in ["index,id,name,type", "n,curie,symbol,group"] {
        let graph = read_nodes(&format!("{header}\n0,a,Ann,x\n1,b,Bo,y\n")).unwrap();
        assert_eq!(details(&graph), ["Ann (a): x", "Bo (b): y"]);
    }
    assert!(read_nodes("id,size\na,1\n").unwrap_err().to_string().contains("name or type"));
}
