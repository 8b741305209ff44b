//! Assigns numbers to entity and relation names, in the order of their first appearance.

use foldhash::HashMap;

use crate::base::{Labels, ROLES, TripleSample};

const MAX_NAME_BYTES: usize = 64 << 10;

/// The numbering of a graph's names while it is built. Names are opaque text: `007` is not `7`, and `nan` is a name
/// like any other.
#[derive(Debug, Default)]
pub(crate) struct Names {
    entities: Numbering,
    relations: Numbering,
    /// The display names and the types, by entity. Each list ends at the last entity that has a value.
    details: [Vec<String>; 2],
    /// Whether this extends a trained model's numbering, which has already fixed the ids that are qualified by type.
    extends_model: bool,
    /// The first id that had to be qualified by its type, for the warning.
    pub(crate) qualified: Option<String>,
}

impl Names {
    /// Extends the numbering of an existing graph.
    pub(crate) fn of(labels: &Labels) -> Self {
        let number = |names: &[String]| Numbering(names.iter().cloned().zip(0..).collect());
        Self {
            entities: number(&labels.entities),
            relations: number(&labels.relations),
            extends_model: true,
            ..Self::default()
        }
    }

    /// Numbers the names of a triple, or returns `None` if `u32` is exhausted. `details` holds the display name and the
    /// type of the head and of the tail, any of which may be empty.
    pub(super) fn triple(
        &mut self,
        [head, relation, tail]: [&str; 3],
        details: [[&str; 2]; 2],
    ) -> Option<TripleSample> {
        Some(TripleSample::new(
            self.end(head, details[0])?,
            self.relations.number(relation)?,
            self.end(tail, details[1])?,
        ))
    }

    /// Like [`triple`](Self::triple), but first checks that the names are valid.
    pub(crate) fn checked_triple(
        &mut self,
        triple: [&str; 3],
        details: [[&str; 2]; 2],
    ) -> Result<TripleSample, String> {
        for (name, role) in triple.into_iter().zip(ROLES) {
            if name.is_empty() {
                return Err(format!("the {role} is empty"));
            }
            if name.len() > MAX_NAME_BYTES || name.contains('\n') {
                return Err(format!(
                    "the {role} has a line break or more than {MAX_NAME_BYTES} bytes; is a quote left open?"
                ));
            }
        }
        self.triple(triple, details)
            .ok_or_else(|| format!("a graph holds at most {} names", u32::MAX))
    }

    /// Numbers a head or a tail. Ids are often unique only within a type, so an id that appears with a second type
    /// becomes a separate entity, `type::id`.
    fn end(&mut self, id: &str, details @ [_, kind]: [&str; 2]) -> Option<u32> {
        let qualified = || format!("{kind}::{id}");
        if self.extends_model {
            return self.entity(&qualified()).or_else(|| self.entities.number(id));
        }
        let mut entity = self.entities.number(id)?;
        let first_kind = self.details[1].get(entity as usize).map_or("", String::as_str);
        if !kind.is_empty() && !first_kind.is_empty() && kind != first_kind {
            entity = self.entities.number(&qualified())?;
            self.qualified.get_or_insert_with(qualified);
        }
        self.set(entity, details, false);
        Some(entity)
    }

    pub(crate) fn entity(&self, id: &str) -> Option<u32> {
        self.entities.0.get(id).copied()
    }

    pub(crate) fn entity_count(&self) -> usize {
        self.entities.0.len()
    }

    /// Replaces an entity's display name and type. An empty value leaves the current one.
    pub(crate) fn replace_details(&mut self, entity: u32, details: [&str; 2]) {
        self.set(entity, details, true);
    }

    pub(crate) fn into_labels(self) -> Labels {
        let (entities, [mut names, mut types]) = (self.entities.into_names(), self.details);
        if types.is_empty() {
            // Take the types from id prefixes, as in DRKG's and Hetionet's `Gene::2157`.
            let prefixes = entities.iter().map(|id| Some(id.split_once("::")?.0.to_owned()));
            types = prefixes.collect::<Option<_>>().unwrap_or_default();
        }
        for list in [&mut names, &mut types].into_iter().filter(|list| !list.is_empty()) {
            list.resize(entities.len(), String::new());
        }
        Labels { entities, relations: self.relations.into_names(), names, types }
    }

    fn set(&mut self, entity: u32, details: [&str; 2], replaces: bool) {
        for (list, text) in
            self.details.iter_mut().zip(details).filter(|(_, text)| !text.is_empty())
        {
            list.resize(list.len().max(entity as usize + 1), String::new());
            if replaces || list[entity as usize].is_empty() {
                list[entity as usize] = text.into();
            }
        }
    }
}

#[derive(Debug, Default)]
struct Numbering(HashMap<String, u32>);

impl Numbering {
    fn number(&mut self, name: &str) -> Option<u32> {
        if let Some(&number) = self.0.get(name) {
            return Some(number);
        }
        let number = u32::try_from(self.0.len()).ok()?;
        self.0.insert(name.into(), number);
        Some(number)
    }

    fn into_names(self) -> Vec<String> {
        let mut names = vec![String::new(); self.0.len()];
        for (name, number) in self.0 {
            names[number as usize] = name;
        }
        names
    }
}
