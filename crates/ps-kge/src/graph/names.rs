//! Assigns numbers to entity and relation names, in the order of their first appearance.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::base::{Labels, ROLES, TripleSample, composed, share_a_type, split_types};

const MAX_NAME_BYTES: usize = 64 << 10;

/// The numbering of a graph's names while it is built. Names are opaque text: `007` is not `7`, and `nan` is a name
/// like any other. Only the forms that Unicode defines as equal are one name.
#[derive(Debug, Default)]
pub(crate) struct Names {
    entities: Numbering,
    relations: Numbering,
    /// The display names and the types, by entity. Each list ends at the last entity that has a value.
    details: [Vec<String>; 2],
    /// Whether names are compared byte for byte, and types as whole cells.
    pub(crate) is_verbatim: bool,
    /// Whether an id is one entity, whatever types it comes with.
    pub(crate) shares_ids: bool,
    /// The first id that had to be qualified by its type, for the warning.
    pub(crate) qualified: Option<String>,
}

impl Names {
    /// Numbers the names of a triple, or returns `None` if `u32` is exhausted. `details` holds the display name and the
    /// type of the head and of the tail, any of which may be empty.
    pub(super) fn triple(
        &mut self,
        [head, relation, tail]: [&str; 3],
        details: [[&str; 2]; 2],
    ) -> Option<TripleSample> {
        Some(TripleSample::new(
            self.end(head, details[0])?,
            self.relations.number(&self.normal(relation))?,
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
        let id = self.normal(id);
        let qualified = || format!("{kind}::{id}");
        let mut entity = self.entities.number(&id)?;
        let [_, first_kind] = self.details(entity);
        let differs =
            || if self.is_verbatim { kind != first_kind } else { !share_a_type(kind, first_kind) };
        if !kind.is_empty() && !first_kind.is_empty() && !self.shares_ids && differs() {
            entity = self.entities.number(&qualified())?;
            self.qualified.get_or_insert_with(qualified);
        }
        self.describe(entity, details);
        Some(entity)
    }

    pub(crate) fn entity(&self, id: &str) -> Option<u32> {
        self.entities.0.get(&*self.normal(id)).copied()
    }

    fn normal<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.is_verbatim { name.into() } else { composed(name) }
    }

    /// An entity's display name and its types, either of which may be empty.
    pub(crate) fn details(&self, entity: u32) -> [&str; 2] {
        self.details.each_ref().map(|list| list.get(entity as usize).map_or("", String::as_str))
    }

    /// Gives an entity a display name unless it has one, and adds to its types.
    pub(crate) fn describe(&mut self, entity: u32, [name, kind]: [&str; 2]) {
        let [own_name, own_kind] = self.details(entity);
        let is_new = |kind: &&str| split_types(own_kind).all(|own| own != *kind);
        let types = match own_kind {
            "" => kind.into(),
            _ if own_kind == kind => Cow::default(),
            _ => [own_kind]
                .into_iter()
                .chain(split_types(kind).filter(is_new))
                .collect::<Vec<_>>()
                .join("|")
                .into(),
        };
        self.replace_details(entity, [if own_name.is_empty() { name } else { "" }, &types]);
    }

    pub(crate) fn entity_count(&self) -> usize {
        self.entities.0.len()
    }

    /// Replaces an entity's display name and type. An empty value leaves the current one.
    pub(crate) fn replace_details(&mut self, entity: u32, [name, kind]: [&str; 2]) {
        // Neo4j exports labels as `:Drug:Compound`.
        let kind = kind
            .strip_prefix(':')
            .map_or(Cow::from(kind), |labels| labels.replace(':', "|").into());
        for (list, text) in
            self.details.iter_mut().zip([name, &kind]).filter(|(_, text)| !text.is_empty())
        {
            list.resize(list.len().max(entity as usize + 1), String::new());
            list[entity as usize] = text.into();
        }
    }

    pub(crate) fn into_labels(self) -> Labels {
        let (entities, [mut names, mut types]) = (self.entities.into_names(), self.details);
        // Take missing types from id prefixes, as in DRKG's and Hetionet's `Gene::2157`.
        if let Some(prefixes) =
            entities.iter().map(|id| Some(id.split_once("::")?.0)).collect::<Option<Vec<_>>>()
        {
            types.resize(entities.len(), String::new());
            types
                .iter_mut()
                .zip(prefixes)
                .filter(|(own, _)| own.is_empty())
                .for_each(|(own, prefix)| *own = prefix.into());
        }
        for list in [&mut names, &mut types].into_iter().filter(|list| !list.is_empty()) {
            list.resize(entities.len(), String::new());
        }
        Labels { entities, relations: self.relations.into_names(), names, types }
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
