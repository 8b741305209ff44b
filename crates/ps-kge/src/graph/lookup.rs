//! Looks up entities and relations by name, and suggests similar names for an unknown one.

use foldhash::HashMap;

use crate::base::{Error, Labels, Result, clean};

const SUGGESTIONS: usize = 5;
/// The least Jaro-Winkler similarity of a suggestion.
const MIN_SIMILARITY: f64 = 0.75;

/// An index of a graph's names.
#[derive(Debug)]
pub struct Lookup<'a> {
    labels: &'a Labels,
    ids: HashMap<&'a str, u32>,
    names: HashMap<&'a str, Vec<u32>>,
}

impl<'a> Lookup<'a> {
    /// Indexes `labels`.
    pub fn new(labels: &'a Labels) -> Self {
        let mut names = HashMap::<_, Vec<_>>::default();
        for (entity, name) in (0..).zip(&labels.names).filter(|(_, name)| !name.is_empty()) {
            names.entry(name.as_str()).or_default().push(entity);
        }
        Self { labels, ids: labels.entities.iter().map(String::as_str).zip(0..).collect(), names }
    }

    /// Finds an entity by its id, by a unique display name, or by both as `name (id)`, in that order.
    pub fn entity(&self, text: &str) -> Result<u32> {
        let (labels, text) = (self.labels, clean(text));
        match self.matches(text)[..] {
            [entity] => Ok(entity),
            [] => {
                let similarity = |entity: u32| {
                    similarity(text, &labels.entities[entity as usize])
                        .max(similarity(text, labels.display_name(entity)))
                };
                Err(unknown("entity", text, labels.entities.len(), similarity, |entity| {
                    labels.describe(entity)
                }))
            }
            ref several => {
                let choice = |&entity: &u32| {
                    let kind = labels
                        .entity_type(entity)
                        .map(|kind| format!(" ({kind})"))
                        .unwrap_or_default();
                    format!("{:?}{kind}", labels.entities[entity as usize])
                };
                let choices: Vec<_> = several.iter().take(2 * SUGGESTIONS).map(choice).collect();
                Err(Error::Name {
                    problem: format!(
                        "{} entities are called {text:?}; give one's id: {}",
                        several.len(),
                        choices.join("; ")
                    ),
                })
            }
        }
    }

    /// Finds a relation by its name.
    pub fn relation(&self, text: &str) -> Result<u32> {
        find_relation(self.labels, text)
    }

    pub(crate) fn matches(&self, text: &str) -> Vec<u32> {
        self.ids
            .get(text)
            .map(|&entity| vec![entity])
            .or_else(|| self.names.get(text).cloned())
            .unwrap_or_else(|| self.described_as(text).into_iter().collect())
    }

    /// Parses the output of [`Labels::describe`]. Both the name and the id may contain parentheses.
    fn described_as(&self, text: &str) -> Option<u32> {
        let open = text.strip_suffix(')')?;
        open.match_indices(" (")
            .filter_map(|(place, mark)| self.ids.get(&open[place + mark.len()..]).copied())
            .find(|&entity| self.labels.describe(entity) == text)
    }
}

pub(crate) fn find_relation(labels: &Labels, text: &str) -> Result<u32> {
    let (names, text) = (&labels.relations, clean(text));
    // If the graph has only a few relations, suggest them all.
    let floor = if names.len() <= SUGGESTIONS { MIN_SIMILARITY } else { 0.0 };
    let similarity = |relation: u32| floor + similarity(text, &names[relation as usize]);
    let found = names.iter().position(|name| name == text).map(|relation| relation as u32);
    found.ok_or_else(|| {
        unknown("relation", text, names.len(), similarity, |relation| {
            names[relation as usize].clone()
        })
    })
}

/// The Jaro-Winkler similarity, ignoring case. A name that contains `text`, as an IRI contains its last part, scores at
/// least 0.9.
fn similarity(text: &str, name: &str) -> f64 {
    let (text, name) = (text.to_lowercase(), name.to_lowercase());
    let as_part =
        if name.contains(&text) { 0.9 + 0.1 * text.len() as f64 / name.len() as f64 } else { 0.0 };
    strsim::jaro_winkler(&text, &name).max(as_part)
}

fn unknown(
    kind: &str,
    text: &str,
    count: usize,
    similarity: impl Fn(u32) -> f64,
    describe: impl Fn(u32) -> String,
) -> Error {
    let mut alike: Vec<_> = (0..count as u32)
        .map(|number| (similarity(number), number))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .collect();
    alike.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    let alike: Vec<_> = alike
        .iter()
        .take(SUGGESTIONS)
        .map(|(_, number)| format!("{:?}", describe(*number)))
        .collect();
    let advice = if alike.is_empty() {
        String::new()
    } else {
        format!("; did you mean {}?", alike.join(", "))
    };
    Error::Name { problem: format!("the graph has no {kind} {text:?}{advice}") }
}
