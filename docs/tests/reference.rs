//! The book's reference pages, checked against the source that they describe.

use std::fs;

fn read(path: &str) -> String {
    fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn every_kind_of_error_is_listed() {
    // An unknown kind is refused with the list of all known ones.
    let refusal = serde_json::from_str::<ps_worker::Error>(r#""none""#).unwrap_err().to_string();
    let (kinds, page): (Vec<_>, _) =
        (refusal.split('`').skip(3).step_by(2).collect(), read("docs/src/errors.md"));
    assert!(kinds.contains(&"too_stale"), "{refusal}");
    for kind in kinds {
        assert!(page.contains(&format!("`{kind}`")), "{kind}");
    }
}

#[test]
fn every_metric_is_listed() {
    let (source, page) = (read("crates/ps-net/src/admin/metrics.rs"), read("docs/src/metrics.md"));
    // A name is the string before a help text, which is a sentence.
    let strings: Vec<_> =
        source.split_once("fn render").unwrap().1.split('"').skip(1).step_by(2).collect();
    let names: Vec<_> =
        strings.windows(2).filter(|pair| pair[1].ends_with('.')).map(|pair| pair[0]).collect();
    assert!(names.contains(&"step") && names.contains(&"worker_awaited"), "{names:?}");
    for name in names {
        assert!(page.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn every_page_with_a_rust_sample_is_run() {
    let samples = read("docs/samples.rs");
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        if fs::read_to_string(&path).is_ok_and(|page| page.contains("```rust")) {
            assert!(
                samples.contains(path.file_name().unwrap().to_str().unwrap()),
                "{}",
                path.display()
            );
        }
    }
}

#[test]
fn json_has_the_names_that_the_book_gives() {
    use ps_worker::{AdamW, AveragingStrategy, Optimizer, RmsProp, RowwiseAdagrad};

    let optimizers: [Optimizer; 3] =
        [AdamW::default().into(), RmsProp::default().into(), RowwiseAdagrad::default().into()];
    for optimizer in optimizers {
        assert!(serde_json::json!(optimizer).get(optimizer.name()).is_some(), "{optimizer:?}");
    }
    for kind in ps_kge::ModelKind::ALL {
        assert_eq!(serde_json::json!(kind), kind.name());
    }
    assert_eq!(serde_json::json!(AveragingStrategy::default()), "mean");
}
