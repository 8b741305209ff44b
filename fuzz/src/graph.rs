//! The input is a file of triples, whose name its length picks, and after a byte 0xff perhaps a table of nodes.
#![no_main]

use std::sync::LazyLock;
use std::{fs, panic};

use ps_kge::{Graph, ReadOptions};
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    // The reader catches the Parquet library's panics. One that escapes still ends the run.
    drop(panic::take_hook());
    panic::set_hook(Box::new(|_| {}));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("entity2id.txt"), "2\na 0\nb 1").unwrap();
    fs::write(folder.path().join("relation2id.txt"), "1\nr 0").unwrap();
    folder
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let name =
        ["facts", "facts", "facts", "facts.nt", "facts.ttl", "train2id.txt"][input.len() % 6];
    let (path, mut options) = (FOLDER.path().join(name), ReadOptions::default());
    fs::write(&path, input).unwrap();
    if let Some(place) =
        input.iter().position(|&byte| byte == 0xff).filter(|_| input.len().is_multiple_of(5))
    {
        fs::write(&path, &input[..place]).unwrap();
        fs::write(options.nodes.insert(FOLDER.path().join("nodes")), &input[place + 1..]).unwrap();
    }
    if let Ok(graph) = Graph::read_with(&path, &options, 0) {
        assert_eq!(graph.audit().triples, graph.triples().count());
    }
});
