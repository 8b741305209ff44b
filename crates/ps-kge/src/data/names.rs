//! Numbers names in the order of their first appearance.

use foldhash::HashMap;

use crate::{Labels, TripleSample};

/// Names are opaque text: `007` is not `7`, and `nan` is a name like any other.
#[derive(Debug, Default)]
pub(crate) struct Names {
    entities: Numbering,
    relations: Numbering,
    /// Display names and types, by entity, as far as any has one.
    details: [Vec<String>; 2],
}

impl Names {
    /// Goes on from an existing numbering.
    pub(crate) fn of(labels: &Labels) -> Self {
        let number = |names: &[String]| Numbering(names.iter().cloned().zip(0..).collect());
        Self {
            entities: number(&labels.entities),
            relations: number(&labels.relations),
            ..Self::default()
        }
    }

    /// The fact in numbers, unless the numbers have run out.
    pub(crate) fn triple(&mut self, [head, relation, tail]: [&str; 3]) -> Option<TripleSample> {
        Some(TripleSample::new(
            self.entities.number(head)?,
            self.relations.number(relation)?,
            self.entities.number(tail)?,
        ))
    }

    pub(crate) fn entity(&self, id: &str) -> Option<u32> {
        self.entities.0.get(id).copied()
    }

    pub(crate) fn entity_count(&self) -> usize {
        self.entities.0.len()
    }

    /// Gives an entity the display name and the type that it still lacks.
    pub(crate) fn describe(&mut self, entity: u32, details: [&str; 2]) {
        self.set(entity, details, false);
    }

    /// The same, in place of those that it has.
    pub(crate) fn overrule(&mut self, entity: u32, details: [&str; 2]) {
        self.set(entity, details, true);
    }

    pub(crate) fn into_labels(self) -> Labels {
        let (entities, [mut names, mut types]) = (self.entities.into_names(), self.details);
        if types.is_empty() {
            // As in DRKG's and Hetionet's `Gene::2157`.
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
