//! Finds names that are probably not meant as they stand: twins of another name, and markers of a missing value.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use unicode_normalization::UnicodeNormalization;

use crate::base::{Labels, is_missing_marker};

const EXAMPLES: usize = 3;

/// Warnings with examples. The names themselves stay as they are.
pub(crate) fn odd_names(labels: &Labels) -> Vec<String> {
    let lists = [&labels.entities, &labels.relations];
    let twins: Vec<_> = lists.into_iter().flat_map(|names| twins(names)).collect();
    let markers: Vec<_> = lists
        .into_iter()
        .flatten()
        .filter(|name| is_missing_marker(name))
        .map(|name| format!("{name:?}"))
        .collect();
    let twins = (!twins.is_empty()).then(|| {
        let examples: Vec<_> = twins
            .iter()
            .take(EXAMPLES)
            .map(|[one, other]| format!("{one:?} and {other:?}"))
            .collect();
        format!(
            "names that differ only in case, spaces, the width of letters or a final period stay apart ({} in all): {}",
            twins.len(),
            examples.join("; ")
        )
    });
    let markers = (!markers.is_empty()).then(|| {
        format!("names that look like missing values are read as names: {}; to skip their rows, empty those cells", markers.join(", "))
    });
    twins.into_iter().chain(markers).collect()
}

fn twins(names: &[String]) -> impl Iterator<Item = [&str; 2]> {
    let mut first = HashMap::default();
    names.iter().enumerate().filter_map(move |(number, name)| {
        let folded = name.trim_end_matches('.').nfkc().collect::<String>().to_lowercase();
        let folded = folded.split_whitespace().collect::<Vec<_>>().join(" ");
        let earlier = *first.entry(FixedState::default().hash_one(folded)).or_insert(number);
        (earlier != number).then(|| [&*names[earlier], name])
    })
}
