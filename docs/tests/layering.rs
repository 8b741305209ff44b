//! The arrows of the architecture page, checked against the manifests and the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// What each crate under `crates/` depends on, apart from its tests.
fn dependencies() -> BTreeMap<String, BTreeSet<String>> {
    let metadata = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--format-version=1"])
        .current_dir(ROOT)
        .output();
    let metadata: Value = serde_json::from_slice(&metadata.unwrap().stdout).unwrap();
    let name = |item: &Value| item["name"].as_str().unwrap().to_owned();
    let published = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|package| package["publish"].is_null());
    let needs = |package: &Value| {
        package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|needed| needed["kind"] != "dev")
            .map(name)
            .collect()
    };
    published.map(|package| (name(package), needs(package))).collect()
}

#[test]
fn each_crate_depends_only_on_the_layers_below_it() {
    let own = |needs: BTreeSet<String>| {
        needs.into_iter().filter(|name| name.starts_with("ps-")).collect::<Vec<_>>().join(" ")
    };
    let arrows: Vec<_> = dependencies()
        .into_iter()
        .map(|(name, needs)| format!("{name} -> {}", own(needs)))
        .collect();
    assert_eq!(
        arrows,
        [
            "ps-cli -> ps-coordinator ps-kge ps-net ps-thread ps-worker",
            "ps-coordinator -> ps-core ps-gpu ps-thread",
            "ps-core -> ",
            "ps-gpu -> ps-core",
            "ps-kge -> ps-core ps-gpu ps-thread ps-worker",
            "ps-net -> ps-core ps-thread",
            "ps-thread -> ps-core",
            "ps-worker -> ps-core ps-thread",
        ]
    );
}

#[test]
fn only_the_command_knows_the_terminal_and_the_core_knows_no_channels_or_entropy() {
    for (name, needs) in dependencies() {
        let forbidden: &[&str] = match name.as_str() {
            "ps-cli" => &["candle-core"],
            "ps-core" => {
                &["anyhow", "candle-core", "clap", "indicatif", "crossbeam-channel", "getrandom"]
            }
            _ => &["anyhow", "candle-core", "clap", "indicatif"],
        };
        assert!(
            !forbidden.iter().any(|library| needs.contains(*library)),
            "{name} needs {needs:?}"
        );
    }
}

#[test]
fn only_the_gpu_crate_knows_wgpu_and_others_need_it_only_with_their_feature() {
    let users = dependencies().into_iter().filter(|(_, needs)| needs.contains("wgpu"));
    assert!(users.map(|(name, _)| name).eq(["ps-gpu"]));

    for package in ["ps-coordinator", "ps-kge"] {
        let tree = Command::new(env!("CARGO"))
            .args(["tree", "--edges=normal", "--package", package])
            .current_dir(ROOT)
            .output();
        let tree = String::from_utf8(tree.unwrap().stdout).unwrap();
        assert!(tree.contains("ps-core") && !tree.contains("wgpu"), "{tree}");
    }
}

#[test]
fn only_the_network_crate_knows_tokio() {
    let users = dependencies()
        .into_iter()
        .filter(|(_, needs)| needs.contains("tokio") || needs.contains("tonic"));
    assert!(users.map(|(name, _)| name).eq(["ps-net"]));
}

#[test]
fn the_core_starts_no_thread_and_reads_no_clock_file_or_socket() {
    fn check(path: &Path) -> usize {
        if path.is_dir() {
            return fs::read_dir(path).unwrap().map(|entry| check(&entry.unwrap().path())).sum();
        }
        let source = fs::read_to_string(path).unwrap();
        for word in ["thread::", "Instant", "::now()", "std::fs", "std::net", "std::io", "std::env"]
        {
            assert!(!source.contains(word), "{} mentions {word}", path.display());
        }
        1
    }
    assert!(check(&Path::new(ROOT).join("crates/ps-core/src")) > 0);
}
