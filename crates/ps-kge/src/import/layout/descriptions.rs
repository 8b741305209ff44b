//! Collects the display names and types that a file of triples states apart from its triples.

use foldhash::HashMap;

use crate::graph::Names;

/// What a file says of each id. A description may come before its entity's first triple, or have no entity at all.
#[derive(Debug, Default)]
pub(crate) struct Descriptions(HashMap<String, Description>);

#[derive(Debug, Default)]
struct Description {
    name: String,
    is_name_preferred: bool,
    types: Vec<String>,
}

impl Descriptions {
    /// The first name wins, and among names in several languages the first in English.
    pub(super) fn name(&mut self, id: &str, name: &str, language: Option<&str>) {
        let own = self.0.entry(id.into()).or_default();
        let is_preferred = language.is_none_or(|tag| tag == "en" || tag.starts_with("en-"));
        if own.name.is_empty() || (is_preferred && !own.is_name_preferred) {
            own.name = name.split_whitespace().collect::<Vec<_>>().join(" ");
            own.is_name_preferred = is_preferred;
        }
    }

    pub(super) fn kind(&mut self, id: &str, kind: &str) {
        self.0.entry(id.into()).or_default().types.push(kind.into());
    }

    pub(crate) fn apply_to(self, names: &mut Names) {
        for (id, Description { name, types, .. }) in self.0 {
            if let Some(entity) = names.entity(&id) {
                names.describe(entity, [&name, &types.join("|")]);
            }
        }
    }
}
