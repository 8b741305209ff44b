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
const TYPES: [&str; 8] =
    ["labels", "type", "kind", "category", "class", "group", "types", "categories"];
/// The endings that tell the two columns of a pair apart, as in `protein1` and `protein2`.
const PAIRS: [[&str; 2]; 2] = [["1", "2"], ["a", "b"]];
const NEO4J_DATA_TYPES: [&str; 9] =
    ["string", "boolean", "int", "long", "short", "float", "double", "date", "datetime"];

/// The id space in a column name of Neo4j's, such as `Drug` in `:START_ID(Drug)`.
pub(crate) fn id_space(title: &str) -> Option<&str> {
    let (field, rest) = title.split_once('(')?;
    let is_id =
        [":ID", ":START_ID", ":END_ID"].iter().any(|end| field.to_uppercase().ends_with(end));
    rest.split_once(')').map(|(space, _)| space).filter(|space| is_id && !space.is_empty())
}

/// The part of a column name that gives its role. Neo4j's names are `name:ROLE(space)` or `name:data type`.
fn role_part(title: &str) -> &str {
    let Some((name, field)) = title.split_once(':') else { return title };
    let field = field.split(['(', '[', '{']).next().unwrap_or(field);
    match field {
        "LABEL" => "labels",
        "ID" | "START_ID" | "END_ID" | "TYPE" | "IGNORE" => field,
        _ if name.is_empty() && id_space(title).is_some() => field,
        _ if NEO4J_DATA_TYPES.iter().any(|known| known.eq_ignore_ascii_case(field)) => name,
        _ => title,
    }
}

/// A row's cells in lower case, with only their letters and digits.
pub(crate) struct HeaderWords(Vec<String>);

impl HeaderWords {
    pub(crate) fn new(row: &Row) -> Self {
        let word = |cell: &String| {
            role_part(cell)
                .chars()
                .filter(|letter| letter.is_alphanumeric())
                .flat_map(char::to_lowercase)
                .collect()
        };
        Self(row.cells.iter().map(word).collect())
    }

    pub(crate) fn word(&self, column: usize) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    /// The word of `column` without an ending such as `id`.
    pub(crate) fn stem(&self, column: usize) -> &str {
        let word = self.word(column);
        IDS.iter()
            .filter(|ending| !ending.is_empty())
            .find_map(|ending| word.strip_suffix(ending))
            .unwrap_or(word)
    }

    /// The columns that are named like a relation's, the likeliest first.
    pub(crate) fn relations(&self) -> impl Iterator<Item = usize> {
        RELATIONS
            .iter()
            .filter_map(|stem| self.find(stem, &["", "type", "name", "label", "id", "index"]))
    }

    /// The first two columns that are named like `protein1` and `protein2`, with their common stem.
    pub(crate) fn numbered_pair(&self) -> Option<(&str, [usize; 2])> {
        let pair = |(first, word): (usize, &String)| {
            PAIRS.iter().find_map(|[one, two]| {
                let stem = self.word(first).strip_suffix(one).filter(|_| word.len() > 3)?;
                Some((stem, [first, self.find(stem, &[two])?]))
            })
        };
        self.0.iter().enumerate().find_map(pair)
    }

    /// Whether the head and tail columns are named for kinds of things, such as `drug_id` and `disease_id`, and not
    /// for their roles.
    pub(crate) fn name_different_things(&self, ends: [usize; 2]) -> bool {
        let [head, tail] = ends.map(|end| self.stem(end));
        let [head, tail] = [head, tail].map(|stem| {
            let without = |role: &&str| {
                stem.strip_prefix(role).or(stem.strip_suffix(role)).filter(|_| role.len() > 2)
            };
            if stem.len() < 3 {
                ""
            } else {
                ENDS.as_flattened().iter().find_map(without).unwrap_or(stem)
            }
        });
        let is_pair = PAIRS.iter().any(|[one, two]| {
            head.strip_suffix(one).is_some_and(|stem| Some(stem) == tail.strip_suffix(two))
        });
        head != tail && !is_pair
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
        let stem = self.stem(column);
        [self.find(stem, &NAMES).filter(|&name| name != column), self.find(stem, &TYPES)]
    }

    /// For a header of a node table, the columns of the id, the display name and the type.
    pub(crate) fn of_nodes(&self) -> Option<(usize, [Option<usize>; 2])> {
        let any = |endings: &[&str]| {
            endings.iter().find_map(|ending| {
                ["", "node", "entity", "display", "properties"]
                    .iter()
                    .find_map(|stem| self.find(stem, &[ending]))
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
    /// The columns of the head and the tail, in a row that names no relation.
    Ends([usize; 2]),
    /// The row has a column name twice.
    Unclear,
}

impl TripleHeader {
    pub(crate) fn find(row: &Row) -> Option<Self> {
        let words = HeaderWords::new(row);
        let letters = |letters: [&str; 3]| {
            let [head, relation, tail] = letters.map(|letter| words.find(letter, &[""]));
            Some([head?, relation?, tail?])
        };
        let relation = words.relations().next();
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
            None => ENDS
                .iter()
                .find_map(|[head, tail]| Some(Self::Ends([words.id(head)?, words.id(tail)?]))),
        }
    }
}
