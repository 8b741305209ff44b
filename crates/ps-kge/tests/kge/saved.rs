//! The folder of a trained model.

use std::fs;

use ps_coordinator::ParameterServer;
use ps_kge::{Graph, SavedModel};
use tempfile::TempDir;

use crate::job::{options, train};

fn saved(people: usize) -> TempDir {
    let (folder, graph) = (tempfile::tempdir().unwrap(), Graph::family(people, 1));
    let embeddings =
        train(ParameterServer::builder(), &graph, &options(Some(1))).unwrap().0.embeddings;
    SavedModel::new(graph.clone(), embeddings.clone()).save(folder.path()).unwrap();
    let loaded = SavedModel::load(folder.path()).unwrap();
    assert_eq!((loaded.graph, loaded.embeddings), (graph, embeddings));
    folder
}

#[test]
fn a_model_is_never_overwritten() {
    let folder = saved(50);
    let model = SavedModel::load(folder.path()).unwrap();
    let error = model.save(folder.path()).unwrap_err();
    assert!(error.to_string().contains("already holds model.safetensors"));
}

#[test]
fn a_file_that_is_missing_cut_short_or_from_another_model_is_named() {
    let (folder, other) = (saved(50), saved(200));
    for name in ["model.safetensors", "labels.json", "triples.safetensors", "model.json"] {
        let path = folder.path().join(name);
        let (own, foreign) = (fs::read(&path).unwrap(), fs::read(other.path().join(name)).unwrap());
        let assert_named = || {
            assert!(
                SavedModel::load(folder.path()).unwrap_err().to_string().contains(name),
                "{name}"
            )
        };
        for bytes in [&own[..own.len() / 2], &foreign].into_iter().filter(|bytes| **bytes != own) {
            fs::write(&path, bytes).unwrap();
            assert_named();
        }
        fs::remove_file(&path).unwrap();
        assert_named();
        fs::write(&path, own).unwrap();
    }
}

#[test]
fn a_newer_format_is_refused_by_its_number() {
    let folder = saved(50);
    fs::write(folder.path().join("model.json"), r#"{"format_version": 99}"#).unwrap();
    let error = SavedModel::load(folder.path()).unwrap_err();
    assert!(matches!(error, ps_kge::Error::NewerFormat { .. }));
    assert!(error.to_string().contains("format version 99"));
}
