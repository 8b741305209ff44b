//! What a graph's entities and relations are called.

/// The names of a graph's entities and relations, in the order of their numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Labels {
    /// Every entity of every split, by its id: the text that the triples have for it.
    pub entities: Vec<String>,
    /// Every relation, without the reciprocals.
    pub relations: Vec<String>,
    /// For each entity its display name or nothing, unless none has one.
    pub(crate) names: Vec<String>,
    /// The same for types.
    pub(crate) types: Vec<String>,
}

impl Labels {
    /// An entity's display name, which others may share, or else its id.
    pub fn display_name(&self, entity: u32) -> &str {
        detail(&self.names, entity).unwrap_or(&self.entities[entity as usize])
    }

    /// An entity's type, if it has one.
    pub fn entity_type(&self, entity: u32) -> Option<&str> {
        detail(&self.types, entity)
    }

    /// `name (id)`, or the id alone.
    pub fn describe(&self, entity: u32) -> String {
        match (self.display_name(entity), &self.entities[entity as usize]) {
            (name, id) if name == id => id.clone(),
            (name, id) => format!("{name} ({id})"),
        }
    }

    pub(crate) fn is_sound(&self) -> bool {
        [&self.names, &self.types]
            .iter()
            .all(|list| list.is_empty() || list.len() == self.entities.len())
    }
}

fn detail(list: &[String], entity: u32) -> Option<&str> {
    list.get(entity as usize).map(String::as_str).filter(|text| !text.is_empty())
}
