//! Numbers names in the order of their first appearance.

use foldhash::HashMap;

use crate::{Labels, TripleSample};

/// Names are opaque text: `007` is not `7`, and `nan` is a name like any other.
#[derive(Debug, Default)]
pub(super) struct Names {
    entities: Numbering,
    relations: Numbering,
}

impl Names {
    /// Goes on from an existing numbering.
    pub(super) fn of(labels: &Labels) -> Self {
        let number = |names: &[String]| Numbering(names.iter().cloned().zip(0..).collect());
        Self { entities: number(&labels.entities), relations: number(&labels.relations) }
    }

    /// The fact in numbers, unless the numbers have run out.
    pub(super) fn triple(&mut self, [head, relation, tail]: [&str; 3]) -> Option<TripleSample> {
        Some(TripleSample::new(
            self.entities.number(head)?,
            self.relations.number(relation)?,
            self.entities.number(tail)?,
        ))
    }

    pub(super) fn into_labels(self) -> Labels {
        Labels { entities: self.entities.into_names(), relations: self.relations.into_names() }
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
