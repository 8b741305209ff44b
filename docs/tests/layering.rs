//! The dependencies that the book's page for contributors gives, checked against the manifests and the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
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
    for path in files(&Path::new(ROOT).join("crates/ps-core/src")) {
        let source = fs::read_to_string(&path).unwrap();
        for word in ["thread::", "Instant", "::now()", "std::fs", "std::net", "std::io", "std::env"]
        {
            assert!(!source.contains(word), "{} mentions {word}", path.display());
        }
    }
}

/// Every file under `path`, apart from what tools have left there.
fn files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.into()];
    }
    let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    entries
        .filter(|entry| !entry.ends_with("__pycache__"))
        .flat_map(|entry| files(&entry))
        .collect()
}

fn source_folders() -> impl Iterator<Item = PathBuf> {
    fs::read_dir(Path::new(ROOT).join("crates"))
        .unwrap()
        .map(|entry| entry.unwrap().path().join("src"))
}

#[test]
fn no_source_folder_has_more_than_14_files() {
    let mut counts = BTreeMap::new();
    let python = Path::new(ROOT).join("crates/ps-python/python");
    for file in source_folders().chain([python]).flat_map(|folder| files(&folder)) {
        let is_built = file.extension().is_some_and(|extension| extension == "so");
        *counts.entry(file.parent().unwrap().to_owned()).or_insert(0) += usize::from(!is_built);
    }
    assert!(counts.len() > 40);
    counts.retain(|_, count| *count > 14);
    assert_eq!(counts, BTreeMap::new());
}

/// The paths in a file's code that start with `crate`, `super` or `self`, with braces expanded.
fn own_paths(source: &str) -> Vec<Vec<String>> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
    let code: Vec<_> = code.filter(|line| !line.trim_start().starts_with("//")).collect();
    let path = Regex::new(r"[^\w$:]((?:crate|super|self)(?:::\w+)*)(?:::\{([^;]*)\};)?").unwrap();
    let mut paths = Vec::new();
    for found in path.captures_iter(&code.join("\n")) {
        let ends: Vec<_> = found.get(2).map_or(vec![""], |ends| {
            ends.as_str().split(',').map(str::trim).filter(|end| !end.is_empty()).collect()
        });
        for end in ends {
            paths.push(
                found[1]
                    .split("::")
                    .chain(end.split("::"))
                    .filter(|part| !part.is_empty())
                    .map(Into::into)
                    .collect::<Vec<_>>(),
            );
        }
    }
    paths.retain(|path| path.len() > 1);
    paths
}

/// Each pair of folders of a crate of which the first imports from the second, cut off just below the folder that
/// holds them both.
fn folder_arrows(root: &Path) -> BTreeSet<(PathBuf, PathBuf)> {
    let mut arrows = BTreeSet::new();
    for file in
        files(root).into_iter().filter(|file| file.extension().is_some_and(|end| end == "rs"))
    {
        let from = file.parent().unwrap();
        let is_folder = file.ends_with("mod.rs") || file.ends_with("lib.rs");
        for path in own_paths(&fs::read_to_string(&file).unwrap()) {
            let mut module = if is_folder { from.to_owned() } else { file.with_extension("") };
            for part in path {
                match part.as_str() {
                    "crate" => root.clone_into(&mut module),
                    "super" => assert!(module.pop()),
                    "self" => {}
                    name => module.push(name),
                }
            }
            let to = module.ancestors().find(|folder| folder.is_dir()).unwrap();
            let shared = from
                .ancestors()
                .find(|folder| to.starts_with(folder))
                .unwrap()
                .components()
                .count();
            let [from, to] =
                [from, to].map(|folder| folder.components().take(shared + 1).collect::<PathBuf>());
            if from != to {
                arrows.insert((from, to));
            }
        }
    }
    arrows
}

#[test]
fn imports_between_the_folders_of_a_crate_point_one_way() {
    let mut arrows: BTreeSet<_> = source_folders().flat_map(|root| folder_arrows(&root)).collect();
    assert!(arrows.iter().any(|(from, to)| from.ends_with("sequencer") && to.ends_with("shard")));
    let upward: Vec<_> = arrows.iter().filter(|(from, to)| from.starts_with(to)).collect();
    assert!(upward.is_empty(), "folders that import from a folder that holds them: {upward:#?}");

    // Without a circle, some folder always imports from none of those that are left.
    while !arrows.is_empty() {
        let importers: BTreeSet<_> = arrows.iter().map(|(from, _)| from.clone()).collect();
        let count = arrows.len();
        arrows.retain(|(_, to)| importers.contains(to));
        assert!(arrows.len() < count, "these imports lead into a circle: {arrows:#?}");
    }
}
