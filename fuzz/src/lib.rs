//! Starts a server on a folder that a fuzzer has changed. It may refuse, but never crash.

#[expect(dead_code, reason = "no power is cut here")]
#[path = "../../crates/ps-coordinator/tests/storage/memory_disk.rs"]
mod memory_disk;

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::{fs, io};

use ps_coordinator::{Limits, ParameterServer, Storage};

use crate::memory_disk::MemoryDisk;

const FIXTURE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/ps-coordinator/tests/storage/format-1");
/// The newest checkpoint of that folder.
pub const CHECKPOINT: &str = "checkpoint-00000003";

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(FIXTURE).join(name)).unwrap()
}

static CHECKPOINT_ALONE: LazyLock<MemoryDisk> = LazyLock::new(|| {
    tracing_subscriber::fmt().with_writer(io::sink).init();
    let disk = MemoryDisk::default();
    for file in ["manifest.json", "part-0.safetensors", "part-1.safetensors"] {
        let name = format!("{CHECKPOINT}/{file}");
        disk.put(&Path::new("/store").join(&name), &fixture(&name));
    }
    disk
});

/// Recovers from the checkpoint with these files added or replaced, and then writes another.
pub fn recover(files: &[(&str, &[u8])]) {
    let disk = CHECKPOINT_ALONE.copy();
    for (name, bytes) in files {
        disk.put(&Path::new("/store").join(name), bytes);
    }
    let limits =
        Limits::default().workers(8).held_pulls(8).queue_requests(8).memory_bytes(64 << 20);
    let storage = Storage::new("/store").disk(Arc::new(disk));
    if let Ok(server) = ParameterServer::builder().shards(2).limits(limits).storage(storage).start()
    {
        server.stats().unwrap();
        server.checkpoint().unwrap();
    }
}
