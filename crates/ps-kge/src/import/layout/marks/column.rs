//! Decides what one column beside the triples means, from its name and all of its values.

use super::words::{answer, is_blank, is_denial, may_deny, split_named, words};
use crate::base::shell_word;
use crate::graph::Split;

/// A column with more distinct values than this is text or a measure, and marks nothing.
const MAX_VALUES: usize = 64;

/// What the columns beside a triple say of it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    pub(crate) is_false: bool,
    pub(crate) split: Option<Split>,
}

/// What a column's name says about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Yes means that the triple is false.
    Negating,
    /// Its name has to do with negation, but does not say which way.
    MaybeNegating,
    /// `NOT` among its words means that the triple is false, as in Gene Ontology's and HPO's annotations.
    Qualifier,
    /// No means that the triple is false.
    Affirming,
    /// It names each row's split.
    Splits,
    /// Yes means that the row is in this split.
    Mask(Split),
    /// It says nothing of a triple's truth, even if it holds only 0 and 1.
    Harmless,
    /// The table has no header.
    Unnamed,
    Unknown,
}

impl Role {
    /// The role of a column with this header word. `is_valid` is a mask only `beside_masks`, since it may as well say
    /// whether the triple is true.
    pub(crate) fn of(word: &str, beside_masks: bool) -> Self {
        let stem = word.strip_prefix("is").unwrap_or(word);
        let bare = ["mask", "split"].iter().find_map(|end| stem.strip_suffix(end)).unwrap_or(stem);
        match (stem, split_named(bare)) {
            (_, Some(split)) if split != Split::Valid || bare != stem || beside_masks => {
                Self::Mask(split)
            }
            (
                "negated" | "negation" | "negative" | "negate" | "neg" | "not" | "false" | "absent"
                | "refuted",
                _,
            ) => Self::Negating,
            ("qualifier" | "qualifiers", _) => Self::Qualifier,
            (
                "label" | "labels" | "y" | "truth" | "true" | "groundtruth" | "truthvalue" | "gold"
                | "positive" | "correct" | "exists" | "holds",
                _,
            ) => Self::Affirming,
            (
                "id" | "index" | "idx" | "key" | "unnamed0" | "directed" | "undirected" | "ignore",
                _,
            ) => Self::Harmless,
            _ if stem.contains("negat") => Self::MaybeNegating,
            _ if stem.ends_with("split") || stem == "partition" => Self::Splits,
            _ => Self::Unknown,
        }
    }

    /// Whether `value` makes a triple false, if the role makes that clear.
    fn is_false(self, value: &str) -> Option<bool> {
        match self {
            Self::Negating | Self::Qualifier if is_blank(value) || value == "-" => Some(false),
            Self::Negating | Self::Qualifier
                if ["not", "negated", "negative"].contains(&&*value.to_lowercase()) =>
            {
                Some(true)
            }
            Self::Negating | Self::Qualifier => answer(value).filter(|_| !value.starts_with('-')),
            Self::Affirming | Self::Unnamed => answer(value).map(|is_true| !is_true),
            Self::MaybeNegating | Self::Splits | Self::Mask(_) | Self::Harmless | Self::Unknown => {
                None
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Column {
    pub(super) role: Role,
    /// The name or number by which a flag refers to the column.
    pub(super) key: String,
    /// The values that the user says mark a false triple, besides those that the role does.
    false_values: Vec<String>,
    /// The distinct values, each with the line of its first row. A value of another file has none.
    values: Vec<(String, Option<u64>)>,
    /// Each row's place in `values`. It is dropped once the column has too many values.
    codes: Option<Vec<u8>>,
}

impl Column {
    pub(super) fn new(role: Role, key: String, false_values: Vec<String>) -> Self {
        Self { role, key, false_values, values: Vec::new(), codes: Some(Vec::new()) }
    }

    pub(super) fn watch(&mut self, cell: &str, line: u64) {
        let value = self.essence(cell);
        let Some(codes) = &mut self.codes else { return };
        match self.values.iter().position(|(known, _)| known == value) {
            Some(code) => codes.push(code as u8),
            None if self.values.len() == MAX_VALUES => self.codes = None,
            None => {
                codes.push(self.values.len() as u8);
                self.values.push((value.into(), Some(line)));
            }
        }
    }

    /// What matters of a cell. This keeps the values of a column few, if only some of them tell.
    fn essence<'a>(&self, cell: &'a str) -> &'a str {
        let is_negated = self.role == Role::Qualifier
            && words(cell).any(|word| word.eq_ignore_ascii_case("not"));
        if !self.false_values.is_empty() {
            let is_listed = self.false_values.iter().any(|value| value.eq_ignore_ascii_case(cell));
            let is_known = self.role != Role::Unnamed && self.role.is_false(cell) == Some(true);
            return if is_listed || is_known || is_negated { "false" } else { "" };
        }
        match self.role {
            Role::Qualifier if is_negated => "not",
            Role::Qualifier if !words(cell).any(is_denial) => "",
            _ => cell,
        }
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &str> + Clone {
        self.values.iter().map(|(value, _)| value.as_str())
    }

    /// Adds a value that the same column has in another file of the data set.
    pub(super) fn consider(&mut self, value: &str) {
        if self.values.len() <= 2 * MAX_VALUES && self.values().all(|own| own != value) {
            self.values.push((value.into(), None));
        }
    }

    pub(super) fn title(&self) -> String {
        if self.key.parse::<usize>().is_ok() {
            format!("column {}", self.key)
        } else {
            format!("{:?}", self.key)
        }
    }

    /// Shows a column of two words, which could mark false rows in words that are not known here.
    pub(super) fn as_unused(&self) -> Option<String> {
        let [one, other] = self.filled().collect::<Vec<_>>()[..] else { return None };
        let is_words = self.role == Role::Unknown
            && self.false_values.is_empty()
            && one.parse::<f64>().is_err();
        is_words.then(|| format!("nothing from {} ({one:?} or {other:?})", self.title()))
    }

    /// The mark of each row, nothing if the column marks nothing, or why it is refused.
    pub(super) fn marks(&self) -> Result<impl Iterator<Item = Mark>, String> {
        let marks: Option<Vec<_>> = match self.splits()? {
            Some(splits) => {
                Some(splits.into_iter().map(|split| Mark { is_false: false, split }).collect())
            }
            None => self.falsities()?.map(|all| {
                all.into_iter().map(|is_false| Mark { is_false, split: None }).collect()
            }),
        };
        Ok(self
            .codes
            .iter()
            .flatten()
            .map_while(move |&code| Some(marks.as_ref()?[usize::from(code)])))
    }

    fn filled(&self) -> impl Iterator<Item = &str> + Clone {
        self.values().filter(|value| !is_blank(value))
    }

    fn is_boolean(&self) -> bool {
        self.filled().all(|value| answer(value).is_some())
    }

    /// Each value's split, if the column gives splits.
    fn splits(&self) -> Result<Option<Vec<Option<Split>>>, String> {
        if !self.false_values.is_empty() {
            return Ok(None);
        }
        if let (Role::Mask(split), true) = (self.role, self.is_boolean()) {
            let outside = Some(Split::Test).filter(|_| split == Split::Train);
            return Ok(Some(
                self.values()
                    .map(|value| if answer(value) == Some(true) { Some(split) } else { outside })
                    .collect(),
            ));
        }
        let has = |split| {
            self.codes.is_some() && self.values().any(|value| split_named(value) == Some(split))
        };
        match self.filled().find(|value| split_named(value).is_none()) {
            _ if self.role != Role::Splits
                && !has(Split::Train)
                && !(has(Split::Test) && self.filled().count() <= 3) =>
            {
                Ok(None)
            }
            None => Ok(Some(self.values().map(split_named).collect())),
            Some(value) => Err(format!(
                "{} seems to give each triple's split, but {value:?}{} is none of train, valid and test. \
                 Write those words there, or to have the splits drawn, say --ignore-column {}",
                self.title(),
                self.place_of(value),
                shell_word(&self.key)
            )),
        }
    }

    /// Whether each value makes a triple false, if the column says that.
    fn falsities(&self) -> Result<Option<Vec<bool>>, String> {
        if !self.false_values.is_empty() {
            return Ok(Some(self.values().map(|value| !value.is_empty()).collect()));
        }
        // A column of zeros without a name is as likely to be a time.
        let is_zeros = self.role == Role::Unnamed && self.values().eq(["0"]);
        let clear: Option<Vec<_>> = self.values().map(|value| self.role.is_false(value)).collect();
        match clear {
            Some(falsities) if self.codes.is_some() && !is_zeros => Ok(Some(falsities)),
            _ if self.may_negate() => Err(self.refusal()),
            _ => Ok(None),
        }
    }

    fn may_negate(&self) -> bool {
        let (has_few_values, is_varied) = (self.codes.is_some(), self.values.len() > 1);
        let has_no = self.values().any(|value| answer(value) == Some(false));
        // A column such as `retracted` that says no throughout marks nothing.
        let denies = self.filled().any(|value| {
            may_deny(value) && (is_varied || !["no", "false"].contains(&&*value.to_lowercase()))
        });
        let looks_so =
            denies || (is_varied && self.is_boolean() && self.filled().any(|value| value != "-"));
        match self.role {
            Role::Negating | Role::Qualifier => true,
            Role::MaybeNegating => self.filled().next().is_some(),
            Role::Harmless => false,
            Role::Affirming => has_few_values && (looks_so || has_no || self.filled().count() == 2),
            Role::Splits | Role::Mask(_) | Role::Unnamed | Role::Unknown => {
                has_few_values && looks_so
            }
        }
    }

    /// Offers a line of `--false-if` for each set of values that may be the false ones, and `--ignore-column`.
    fn refusal(&self) -> String {
        let is_known =
            |value: &&str| self.role != Role::Unnamed && self.role.is_false(value).is_some();
        let unclear = self.values().filter(|value| !is_known(value));
        let (denying, others): (Vec<_>, Vec<_>) =
            unclear.partition(|value| may_deny(value) || answer(value) == Some(false));
        let has_direction = matches!(self.role, Role::Negating | Role::Qualifier | Role::Affirming);
        let others = others.into_iter().filter(|value| has_direction || !is_blank(value));
        let alternatives = others
            .filter(|_| denying.is_empty() || self.is_boolean())
            .take(3)
            .map(|value| vec![value]);
        let rule = |values: Vec<&str>| {
            let quoted: Vec<_> =
                values.iter().map(|value| format!("{value:?}{}", self.place_of(value))).collect();
            let flags: Vec<_> = values
                .iter()
                .map(|value| format!("--false-if {}", shell_word(&format!("{}={value}", self.key))))
                .collect();
            format!(
                "\n  If the rows with {} are false, say {}",
                quoted.join(" or "),
                flags.join(" ")
            )
        };
        let rules: String = [denying.clone()]
            .into_iter()
            .filter(|values| !values.is_empty())
            .chain(alternatives)
            .map(rule)
            .collect();
        format!(
            "{} may mark some triples as false.{rules}\n  If every row is true, say --ignore-column {}",
            self.title(),
            shell_word(&self.key)
        )
    }

    fn place_of(&self, value: &str) -> String {
        let line = self.values.iter().find(|(known, _)| known == value).and_then(|(_, line)| *line);
        line.map(|line| format!(" (line {line})")).unwrap_or_default()
    }
}
