//! Suggests similar names for one that a graph lacks.

use crate::base::{Labels, quoted};

const SUGGESTIONS: usize = 5;
/// The least Jaro-Winkler similarity of a suggestion.
const MIN_SIMILARITY: f64 = 0.75;

/// The end of a message, such as `; did you mean "a"?`, or nothing.
pub(super) fn of_entities(labels: &Labels, text: &str) -> String {
    let similarity = |entity: u32| {
        similarity(text, &labels.entities[entity as usize])
            .max(similarity(text, labels.display_name(entity)))
    };
    suggest(labels.entities.len(), similarity, |entity| labels.describe(entity))
}

/// Like [`of_entities`]. If the graph has only a few relations, all are suggested.
pub(super) fn of_relations(labels: &Labels, text: &str) -> String {
    let names = &labels.relations;
    let floor = if names.len() <= SUGGESTIONS { MIN_SIMILARITY } else { 0.0 };
    let similarity = |relation: u32| floor + similarity(text, &names[relation as usize]);
    suggest(names.len(), similarity, |relation| names[relation as usize].clone())
}

/// The Jaro-Winkler similarity, ignoring case. A name that contains `text`, as an IRI contains its last part, scores at
/// least 0.9.
fn similarity(text: &str, name: &str) -> f64 {
    let (text, name) = (text.to_lowercase(), name.to_lowercase());
    let as_part =
        if name.contains(&text) { 0.9 + 0.1 * text.len() as f64 / name.len() as f64 } else { 0.0 };
    strsim::jaro_winkler(&text, &name).max(as_part)
}

fn suggest(
    count: usize,
    similarity: impl Fn(u32) -> f64,
    describe: impl Fn(u32) -> String,
) -> String {
    let mut alike: Vec<_> = (0..count as u32)
        .map(|number| (similarity(number), number))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .collect();
    alike.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    let alike: Vec<_> =
        alike.iter().take(SUGGESTIONS).map(|(_, number)| quoted(&describe(*number))).collect();
    if alike.is_empty() { String::new() } else { format!("; did you mean {}?", alike.join(", ")) }
}
