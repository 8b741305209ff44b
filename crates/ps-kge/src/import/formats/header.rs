//! Recognizes a header row, and the role of each column, by the column names.

use super::Row;

/// Pairs of names for the head and tail columns. An earlier pair wins, so beside a "subject" column a "source" column
/// is not the head.
const ENDS: [[&str; 2]; 12] = [
    ["head", "tail"],
    ["subject", "object"],
    ["x", "y"],
    ["source", "target"],
    ["source", "destination"],
    ["src", "dst"],
    ["subj", "obj"],
    ["from", "to"],
    ["start", "end"],
    ["entity1", "entity2"],
    ["node1", "node2"],
    ["h", "t"],
];
const RELATIONS: [&str; 11] = [
    "predicate",
    "relation",
    "metaedge",
    "relationship",
    "rel",
    "pred",
    "edge",
    "interaction",
    "property",
    "type",
    "label",
];

/// The suffixes of an id column's name, best first. `index` beats `id` because PrimeKG's `x_id` repeats across types.
const IDS: [&str; 8] = ["index", "idx", "id", "", "entity", "node", "name", "label"];
const NAMES: [&str; 5] = ["name", "label", "title", "symbol", ""];
const TYPES: [&str; 5] = ["type", "kind", "category", "class", "group"];

/// A row's cells in lower case, with only their letters and digits.
pub(crate) struct HeaderWords(Vec<String>);

impl HeaderWords {
    pub(crate) fn new(row: &Row) -> Self {
        let word = |cell: &String| {
            cell.chars()
                .filter(|letter| letter.is_alphanumeric())
                .flat_map(char::to_lowercase)
                .collect()
        };
        Self(row.cells.iter().map(word).collect())
    }

    /// The column that is named `stem` plus one of `endings`. Earlier endings win.
    fn find(&self, stem: &str, endings: &[&str]) -> Option<usize> {
        let column = |ending: &&str| {
            self.0
                .iter()
                .position(|word| !word.is_empty() && word.strip_prefix(stem) == Some(ending))
        };
        endings.iter().find_map(column)
    }

    fn id(&self, stem: &str) -> Option<usize> {
        // A bare "x" or "y" is as likely to be an entity's name as a header.
        self.find(stem, &IDS).filter(|&column| !matches!(self.0[column].as_str(), "x" | "y"))
    }

    /// The columns of the display name and of the type that go with the ids in `column`.
    pub(crate) fn details(&self, column: usize) -> [Option<usize>; 2] {
        let word = self.0.get(column).map_or("", String::as_str);
        let stem = IDS
            .iter()
            .filter(|ending| !ending.is_empty())
            .find_map(|ending| word.strip_suffix(ending))
            .unwrap_or(word);
        [self.find(stem, &NAMES).filter(|&name| name != column), self.find(stem, &TYPES)]
    }

    /// For a header of a node table, the columns of the id, the display name and the type.
    pub(crate) fn of_nodes(&self) -> Option<(usize, [Option<usize>; 2])> {
        let any = |endings: &[&str]| {
            endings.iter().find_map(|ending| {
                ["", "node", "entity", "display"].iter().find_map(|stem| self.find(stem, &[ending]))
            })
        };
        let name = any(&NAMES[..4]);
        let id = any(&["index", "idx", "id", "identifier", ""]).or(name)?;
        Some((id, [name, any(&TYPES)]))
    }

    /// Whether the row has three cells and the middle one names the relation, as in `drug, relation, disease`.
    pub(crate) fn has_relation_between(&self) -> bool {
        matches!(&self.0[..], [_, middle, _] if RELATIONS[..4].contains(&middle.as_str()))
    }

    /// The head and tail columns.
    fn ends(&self) -> Option<[usize; 2]> {
        let pair = ENDS.iter().find_map(|[head, tail]| Some([self.id(head)?, self.id(tail)?]));
        let any = |side: usize| ENDS[..4].iter().find_map(|pair| self.id(pair[side]));
        pair.or_else(|| Some([any(0)?, any(1)?]))
    }
}

/// What a header row says about the columns of the triples below it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TripleHeader {
    /// The columns of the head, the relation and the tail.
    Whole([usize; 3]),
    /// The row names a head and a tail but no relation, or has a column name twice.
    Unclear,
}

impl TripleHeader {
    pub(crate) fn find(row: &Row) -> Option<Self> {
        let words = HeaderWords::new(row);
        let letters = |letters: [&str; 3]| {
            let [head, relation, tail] = letters.map(|letter| words.find(letter, &[""]));
            Some([head?, relation?, tail?])
        };
        let relation = RELATIONS
            .iter()
            .find_map(|stem| words.find(stem, &["", "type", "name", "label", "id", "index"]));
        let named =
            words.ends().zip(relation).map(|([head, tail], relation)| [head, relation, tail]);
        match named.or_else(|| letters(["h", "r", "t"])).or_else(|| letters(["s", "p", "o"])) {
            Some(columns)
                if columns.iter().all(|&column| {
                    words.0.iter().filter(|word| **word == words.0[column]).count() == 1
                }) =>
            {
                Some(Self::Whole(columns))
            }
            Some(_) => Some(Self::Unclear),
            None => ENDS[..4]
                .iter()
                .any(|pair| pair.iter().all(|stem| words.id(stem).is_some()))
                .then_some(Self::Unclear),
        }
    }
}
