//! Looks up entities and relations by the names that users know them by.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{Graph, Sides, suggestions};
use crate::base::{
    Error, Labels, ROLES, Result, TripleSample, as_typed, clean, quoted, share_a_type, split_types,
};

/// How many entities of one name a message lists.
const CHOICES: usize = 10;

/// An index of a graph's names.
#[derive(Debug)]
pub struct Lookup<'a> {
    labels: &'a Labels,
    ids: HashMap<Cow<'a, str>, u32>,
    relations: HashMap<Cow<'a, str>, u32>,
    names: HashMap<Cow<'a, str>, Vec<u32>>,
    /// The entities whose id is `prefix::key`, by that key.
    bare_ids: HashMap<&'a str, Vec<u32>>,
    sides: Option<Sides<'a>>,
}

/// Why names stand for nothing in a graph.
#[derive(Debug)]
pub(crate) enum Mismatch {
    Entity(String),
    Relation(String),
    /// The name, and the entities that have it.
    Several(String, Vec<u32>),
    /// The role of the empty name.
    Empty(&'static str),
    Other(&'static str),
}

impl<'a> Lookup<'a> {
    /// Indexes `labels`.
    pub fn new(labels: &'a Labels) -> Self {
        let (mut names, mut bare_ids) =
            (HashMap::<_, Vec<_>>::default(), HashMap::<_, Vec<_>>::default());
        for (entity, name) in (0..).zip(&labels.names).filter(|(_, name)| !name.is_empty()) {
            names.entry(as_typed(name)).or_default().push(entity);
        }
        for (entity, (_, key)) in (0..)
            .zip(&labels.entities)
            .filter_map(|(entity, id)| Some((entity, id.split_once("::")?)))
        {
            bare_ids.entry(key).or_default().push(entity);
        }
        Self {
            labels,
            ids: index(&labels.entities),
            relations: index(&labels.relations),
            names,
            bare_ids,
            sides: None,
        }
    }

    /// Indexes the names of `graph`. Beside a relation, this index can tell entities of one name apart by their types.
    pub fn of(graph: &'a Graph) -> Self {
        Self { sides: Some(Sides::new(graph)), ..Self::new(graph.labels()) }
    }

    /// Finds an entity by its id, by a unique display name, by both as `name (id)`, or by its id without `prefix::`, in
    /// that order.
    pub fn entity(&self, text: &str) -> Result<u32> {
        only(text, self.matches(text)).map_err(|mismatch| self.error(&mismatch))
    }

    /// Like [`entity`](Self::entity), for the head of a triple of `relation`.
    pub fn head(&self, text: &str, relation: u32) -> Result<u32> {
        self.end(text, "", relation, true).map_err(|mismatch| self.error(&mismatch))
    }

    /// Like [`entity`](Self::entity), for the tail of a triple of `relation`.
    pub fn tail(&self, text: &str, relation: u32) -> Result<u32> {
        self.end(text, "", relation, false).map_err(|mismatch| self.error(&mismatch))
    }

    /// Finds a relation by its name.
    pub fn relation(&self, text: &str) -> Result<u32> {
        self.relation_named(text).ok_or_else(|| self.error(&Mismatch::Relation(clean(text).into())))
    }

    pub(crate) fn relation_named(&self, text: &str) -> Option<u32> {
        find(&self.relations, clean(text))
    }

    /// The triple of a file's row, which may also give the `types` of its head and its tail.
    pub(crate) fn triple(
        &self,
        names @ [head, relation, tail]: [&str; 3],
        types: [&str; 2],
    ) -> Result<TripleSample, Mismatch> {
        if let Some(place) = names.iter().position(|name| name.is_empty()) {
            return Err(Mismatch::Empty(ROLES[place]));
        }
        let relation =
            self.relation_named(relation).ok_or_else(|| Mismatch::Relation(relation.into()))?;
        Ok(TripleSample::new(
            self.end(head, types[0], relation, true)?,
            relation,
            self.end(tail, types[1], relation, false)?,
        ))
    }

    /// The head or the tail of a triple. Of the entities that `text` may mean, those of a fitting type come first.
    pub(crate) fn end(
        &self,
        text: &str,
        kind: &str,
        relation: u32,
        is_head: bool,
    ) -> Result<u32, Mismatch> {
        if let Some(entity) = self.qualified(text, kind) {
            return Ok(entity);
        }
        let fits = |entity: &u32| {
            self.sides.as_ref().is_none_or(|sides| sides.fits(*entity, relation, is_head))
        };
        let fitting = self
            .readings(text)
            .map(|entities| entities.into_iter().filter(fits).collect::<Vec<_>>());
        only(
            text,
            fitting
                .into_iter()
                .find(|entities| !entities.is_empty())
                .unwrap_or_else(|| self.matches(text)),
        )
    }

    /// The entity here that is `entity` of another graph. Which of the entities that share an id gets its type before
    /// it depends on the order of the rows, and so may differ between the graphs.
    pub(crate) fn counterpart(&self, other: &Labels, entity: u32) -> Option<u32> {
        let (id, kind) =
            (&other.entities[entity as usize], other.entity_type(entity).unwrap_or_default());
        let bare = || {
            let (prefix, key) = id.split_once("::")?;
            find(&self.ids, key).filter(|&own| {
                self.labels.entity_type(own).is_some_and(|own| share_a_type(own, prefix))
            })
        };
        self.qualified(id, kind).or_else(|| find(&self.ids, id)).or_else(bare)
    }

    pub(crate) fn matches(&self, text: &str) -> Vec<u32> {
        self.readings(text).find(|entities| !entities.is_empty()).unwrap_or_default()
    }

    /// The entities that `text` means in each way of reading it, the most direct way first.
    fn readings<'s>(&'s self, text: &'s str) -> impl Iterator<Item = Vec<u32>> {
        let text = clean(text);
        // `predict --csv` puts an apostrophe before a name that a spreadsheet would take for a formula.
        let spellings = [text]
            .into_iter()
            .chain(text.strip_prefix('\'').filter(|rest| rest.starts_with(['=', '+', '-', '@'])));
        spellings.flat_map(move |text| {
            (0..4).map(move |way| match way {
                0 => find(&self.ids, text).into_iter().collect(),
                1 => self.names.get(&*as_typed(text)).cloned().unwrap_or_default(),
                2 => self.described_as(text).into_iter().collect(),
                _ => self.bare_ids.get(text).cloned().unwrap_or_default(),
            })
        })
    }

    fn qualified(&self, id: &str, types: &str) -> Option<u32> {
        let mut prefixes =
            [types].into_iter().filter(|types| !types.is_empty()).chain(split_types(types));
        prefixes.find_map(|prefix| find(&self.ids, &format!("{prefix}::{id}")))
    }

    /// Parses the output of [`Labels::describe`]. Both the name and the id may contain parentheses.
    fn described_as(&self, text: &str) -> Option<u32> {
        let open = text.strip_suffix(')')?;
        open.match_indices(" (")
            .filter_map(|(place, mark)| find(&self.ids, &open[place + mark.len()..]))
            .find(|&entity| as_typed(&self.labels.describe(entity)) == as_typed(text))
    }

    pub(crate) fn explain(&self, mismatch: &Mismatch, suggests: bool) -> String {
        let labels = self.labels;
        let advice = |suggest: fn(&Labels, &str) -> String, text| {
            if suggests { suggest(labels, text) } else { String::new() }
        };
        match mismatch {
            Mismatch::Entity(text) => format!(
                "the graph has no entity {text:?}{}",
                advice(suggestions::of_entities, text)
            ),
            Mismatch::Relation(text) => format!(
                "the graph has no relation {text:?}{}",
                advice(suggestions::of_relations, text)
            ),
            Mismatch::Several(text, entities) => {
                let choice = |&entity: &u32| {
                    let kind = labels.entity_type(entity).map(|kind| format!(" ({kind})"));
                    quoted(&labels.entities[entity as usize]) + &kind.unwrap_or_default()
                };
                let choices: Vec<_> = entities.iter().take(CHOICES).map(choice).collect();
                format!(
                    "{} entities are called {text:?}; give one's id: {}",
                    entities.len(),
                    choices.join("; ")
                )
            }
            Mismatch::Empty(role) => format!("the {role} is empty"),
            Mismatch::Other(problem) => (*problem).into(),
        }
    }

    fn error(&self, mismatch: &Mismatch) -> Error {
        Error::Name { problem: self.explain(mismatch, true) }
    }
}

/// Finds a relation without indexing the entities.
pub(crate) fn find_relation(labels: &Labels, text: &str) -> Result<u32> {
    Lookup::new(&Labels { relations: labels.relations.clone(), ..Labels::default() }).relation(text)
}

/// Each name is found as it stands, and else as it is typed. Only a model of format version 1 has names that are not
/// in NFC.
fn index(names: &[String]) -> HashMap<Cow<'_, str>, u32> {
    let mut index: HashMap<_, _> = names.iter().map(Cow::from).zip(0..).collect();
    for (name, number) in names.iter().zip(0..).filter(|(name, _)| !name.is_ascii()) {
        index.entry(as_typed(name)).or_insert(number);
    }
    index
}

fn find(index: &HashMap<Cow<'_, str>, u32>, text: &str) -> Option<u32> {
    index.get(text).or_else(|| index.get(&*as_typed(text))).copied()
}

fn only(text: &str, entities: Vec<u32>) -> Result<u32, Mismatch> {
    match entities[..] {
        [entity] => Ok(entity),
        [] => Err(Mismatch::Entity(clean(text).into())),
        _ => Err(Mismatch::Several(clean(text).into(), entities)),
    }
}
