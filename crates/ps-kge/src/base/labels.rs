//! The names of a graph's entities and relations.

use super::TripleSample;

/// The names of a graph's entities and relations, indexed by their numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Labels {
    /// The id of every entity in any split. An id is the text that stands for the entity in the triples.
    pub entities: Vec<String>,
    /// The name of every relation, without the reciprocals.
    pub relations: Vec<String>,
    /// Each entity's display name, or an empty string. The list is empty if no entity has a display name.
    pub(crate) names: Vec<String>,
    /// Each entity's type, stored like `names`.
    pub(crate) types: Vec<String>,
}

impl Labels {
    /// An entity's display name, or its id if it has none. Display names need not be unique.
    pub fn display_name(&self, entity: u32) -> &str {
        detail(&self.names, entity).unwrap_or(&self.entities[entity as usize])
    }

    /// An entity's type, if it has one. Several types are separated by `|`, `;` or `,`.
    pub fn entity_type(&self, entity: u32) -> Option<&str> {
        detail(&self.types, entity)
    }

    /// Formats an entity as `name (id)`, or as its id if it has no other name.
    pub fn describe(&self, entity: u32) -> String {
        match (self.display_name(entity), &self.entities[entity as usize]) {
            (name, id) if name == id => id.clone(),
            (name, id) => format!("{name} ({id})"),
        }
    }

    pub(crate) fn describe_triple(
        &self,
        TripleSample { head, relation, tail }: TripleSample,
    ) -> String {
        format!(
            "{:?} {:?} {:?}",
            self.describe(head),
            self.relations[relation as usize],
            self.describe(tail)
        )
    }

    /// The names of only these entities and relations, numbered in this order.
    pub(crate) fn select(&self, entities: &[u32], relations: &[u32]) -> Self {
        let select = |list: &[String], numbers: &[u32]| {
            numbers.iter().filter_map(|&number| list.get(number as usize).cloned()).collect()
        };
        Self {
            entities: select(&self.entities, entities),
            relations: select(&self.relations, relations),
            names: select(&self.names, entities),
            types: select(&self.types, entities),
        }
    }

    /// Takes each missing display name and type from `other`, whose entities have these `numbers` here.
    pub(crate) fn complete_from(&mut self, other: &Self, numbers: &[Option<u32>]) {
        for (own, given) in [(&mut self.names, &other.names), (&mut self.types, &other.types)] {
            for (text, number) in given
                .iter()
                .zip(numbers)
                .filter_map(|(text, number)| Some((text, (*number)? as usize)))
            {
                own.resize(self.entities.len(), String::new());
                if own[number].is_empty() {
                    own[number].clone_from(text);
                }
            }
        }
    }

    /// Whether the entities and the relation of `triple` have names here.
    pub(crate) fn covers(&self, triple: &TripleSample) -> bool {
        (triple.head.max(triple.tail) as usize) < self.entities.len()
            && (triple.relation as usize) < self.relations.len()
    }

    /// Whether the display names and the types are each absent or cover every entity.
    pub(crate) fn is_consistent(&self) -> bool {
        [&self.names, &self.types]
            .iter()
            .all(|list| list.is_empty() || list.len() == self.entities.len())
    }
}

fn detail(list: &[String], entity: u32) -> Option<&str> {
    list.get(entity as usize).map(String::as_str).filter(|text| !text.is_empty())
}
