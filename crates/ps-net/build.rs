//! Compiles the protocol with protox, so that building needs no `protoc`.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["paramserve.proto"], ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    Ok(tonic_prost_build::configure()
        .build_server(false)
        .bytes(".paramserve.v1.ClientFrame.data")
        .bytes(".paramserve.v1.ServerFrame.data")
        .compile_fds(files)?)
}
