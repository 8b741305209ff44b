//! Watches the columns beside a table's triples, and decides which of them mark a row as false or give its split.
//!
//! The decision comes after the last row, because a column's first telling value may stand anywhere.

use std::path::Path;

use crate::base::{Error, Result, is_missing_marker, shell_word};
use crate::graph::Split;
use crate::import::formats::{HeaderWords, ReadOptions, Row, split_words};

/// A column with more distinct values than this is text or a measure, and marks nothing.
const MAX_VALUES: usize = 64;

/// Columns in which yes means that the triple is false.
const NEGATING: [&str; 9] =
    ["negated", "negation", "negative", "negate", "neg", "not", "false", "absent", "refuted"];
/// Columns in which no means that the triple is false.
const AFFIRMING: [&str; 12] = [
    "label",
    "labels",
    "y",
    "truth",
    "true",
    "groundtruth",
    "truthvalue",
    "gold",
    "positive",
    "correct",
    "exists",
    "holds",
];
/// Columns that say nothing of a triple's truth, even if they hold only 0 and 1.
const HARMLESS: [&str; 9] =
    ["", "id", "index", "idx", "key", "unnamed0", "directed", "undirected", "ignore"];
const YES: [&str; 10] = ["1", "+1", "1.0", "true", "t", "yes", "y", "positive", "pos", "correct"];
const NO: [&str; 11] =
    ["0", "-1", "0.0", "-1.0", "false", "f", "no", "n", "negative", "neg", "incorrect"];
/// Values that may deny a triple, whatever their column is called.
const DENIALS: [&str; 12] = [
    "not",
    "negated",
    "negative",
    "neg",
    "absent",
    "refuted",
    "rejected",
    "retracted",
    "disproved",
    "deprecated",
    "incorrect",
    "wrong",
];

/// What the columns beside a triple say of it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    pub(crate) is_false: bool,
    pub(crate) split: Option<Split>,
}

/// The values of the columns beside the triples.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    columns: Vec<Column>,
    rows: usize,
    /// The columns that the options name, and that the table has.
    pub(crate) named_columns: Vec<String>,
}

#[derive(Debug)]
struct Column {
    index: usize,
    /// The header's word, if there is a header.
    word: Option<String>,
    /// The name or number by which a flag refers to the column.
    key: String,
    /// The values that the user says mark a false triple.
    false_values: Vec<String>,
    /// The distinct values, each with the line of its first row.
    values: Vec<(String, u64)>,
    /// Each row's place in `values`. It is dropped once the column has too many values.
    codes: Option<Vec<u8>>,
}

/// Whether `value` says yes or no.
pub(super) fn answer(value: &str) -> Option<bool> {
    let is_in = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value));
    (is_in(&YES) || is_in(&NO)).then(|| is_in(&YES))
}

pub(super) fn split_named(value: &str) -> Option<Split> {
    Split::ALL
        .into_iter()
        .find(|&split| split_words(split).iter().any(|word| word.eq_ignore_ascii_case(value)))
}

/// Whether a column with this header word is known to mark rows.
pub(super) fn is_marking(word: &str) -> bool {
    let stem = word.strip_prefix("is").unwrap_or(word);
    NEGATING.contains(&stem)
        || AFFIRMING.contains(&stem)
        || HARMLESS.contains(&stem)
        || mask(stem).is_some()
}

/// The split of a column such as `test_mask`.
fn mask(stem: &str) -> Option<Split> {
    split_named(
        ["mask", "set", "split"].iter().find_map(|end| stem.strip_suffix(end)).unwrap_or(stem),
    )
}

fn is_blank(value: &str) -> bool {
    value.is_empty() || is_missing_marker(value)
}

impl Survey {
    pub(super) fn new(
        indices: impl Iterator<Item = usize>,
        header: Option<&Row>,
        options: &ReadOptions,
    ) -> Self {
        let (words, mut survey) = (header.map(HeaderWords::new), Self::default());
        for index in indices {
            let (title, number) =
                (header.map_or("", |header| header.cell(index)), (index + 1).to_string());
            let mut is_named = |name: &String| {
                let is_named = *name == number || name.to_lowercase() == title.to_lowercase();
                survey.named_columns.extend(is_named.then(|| name.clone()));
                is_named
            };
            let false_values: Vec<_> = options
                .false_if
                .iter()
                .filter(|rule| is_named(&rule.column))
                .map(|rule| rule.value.clone())
                .collect();
            if options.ignored_columns.iter().filter(|name| is_named(name)).count() > 0
                && false_values.is_empty()
            {
                continue;
            }
            let is_usable = !title.is_empty() && !title.contains('=') && !title.starts_with('-');
            survey.columns.push(Column {
                index,
                word: words.as_ref().map(|words| words.word(index).into()),
                key: if is_usable { title.into() } else { number },
                false_values,
                values: Vec::new(),
                codes: Some(Vec::new()),
            });
        }
        survey
    }

    pub(super) fn watch(&mut self, row: &Row) {
        self.rows += 1;
        self.columns.iter_mut().for_each(|column| column.watch(row));
    }

    /// The number of a column without a name that holds 0 and 1, and that is therefore only probably a label.
    pub(crate) fn unnamed_label(&self) -> Option<&str> {
        let is_binary = |column: &&Column| {
            column.values.len() == 2
                && column.values.iter().all(|(value, _)| value == "0" || value == "1")
        };
        self.columns
            .iter()
            .filter(|column| column.word.is_none())
            .find(is_binary)
            .map(|column| &*column.key)
    }

    /// The mark of each row, or an empty list if no column marks any. Each column that does is described in `format`.
    /// Fails for the columns that may negate a row and are not understood.
    pub(crate) fn marks(&self, path: &Path, format: &mut Vec<String>) -> Result<Vec<Mark>> {
        let (mut marks, mut problems) = (Vec::<Mark>::new(), Vec::new());
        for column in &self.columns {
            let meanings = column.meanings().unwrap_or_else(|problem| {
                problems.push(problem);
                Vec::new()
            });
            let has_false = meanings.iter().any(|mark| mark.is_false);
            if !has_false && meanings.iter().all(|mark| mark.split.is_none()) {
                continue;
            }
            format.push(format!(
                "{} from {}",
                if has_false { "false triples" } else { "splits" },
                column.title()
            ));
            marks.resize(self.rows, Mark::default());
            for (mark, &code) in marks.iter_mut().zip(column.codes.iter().flatten()) {
                let Mark { is_false, split } = meanings[usize::from(code)];
                mark.is_false |= is_false;
                // A row outside `train_mask` is a test row, unless `val_mask` has it.
                mark.split = mark.split.into_iter().chain(split).min();
            }
        }
        if problems.is_empty() {
            Ok(marks)
        } else {
            Err(Error::file(path, problems.join(".\nAlso, ")))
        }
    }
}

impl Column {
    fn watch(&mut self, row: &Row) {
        let cell = row.cell(self.index);
        let denial = |is_false| if is_false { "not" } else { "" };
        let value = if !self.false_values.is_empty() {
            denial(self.false_values.iter().any(|value| value.eq_ignore_ascii_case(cell)))
        } else if self.is_qualifier() {
            denial(cell.split(['|', ' ', ',', ';']).any(|word| word.eq_ignore_ascii_case("not")))
        } else {
            cell
        };
        let Some(codes) = &mut self.codes else { return };
        match self.values.iter().position(|(known, _)| known == value) {
            Some(code) => codes.push(code as u8),
            None if self.values.len() == MAX_VALUES => self.codes = None,
            None => {
                codes.push(self.values.len() as u8);
                self.values.push((value.into(), row.line));
            }
        }
    }

    /// Gene Ontology's and HPO's annotations are negated by `NOT` among their qualifiers.
    fn is_qualifier(&self) -> bool {
        matches!(self.word.as_deref(), Some("qualifier" | "qualifiers"))
    }

    fn title(&self) -> String {
        if self.key.parse::<usize>().is_ok() {
            format!("column {}", self.key)
        } else {
            format!("{:?}", self.key)
        }
    }

    /// The mark that each value stands for, an empty list if the column marks nothing, or why it is refused.
    fn meanings(&self) -> Result<Vec<Mark>, String> {
        let values = || self.values.iter().map(|(value, _)| value.as_str());
        let filled = || values().filter(|value| !is_blank(value));
        let falsity = |is_false: &dyn Fn(&str) -> bool| {
            Ok(values().map(|value| Mark { is_false: is_false(value), split: None }).collect())
        };
        let splits = |split: &dyn Fn(&str) -> Option<Split>| {
            Ok(values().map(|value| Mark { is_false: false, split: split(value) }).collect())
        };
        let is_denial = |value: &str| DENIALS.iter().any(|word| word.eq_ignore_ascii_case(value));
        let word = self.word.as_deref();
        let stem = word.map(|word| word.strip_prefix("is").unwrap_or(word));
        let is_called = |words: &[&str]| stem.is_some_and(|stem| words.contains(&stem));
        let is_boolean = filled().all(|value| answer(value).is_some());
        let has = |wanted| values().any(|value| answer(value) == Some(wanted));

        if !self.false_values.is_empty() || self.is_qualifier() {
            return falsity(&|value| !value.is_empty());
        }
        // `valid` and `is_valid` may as well say whether the triple is true.
        if let Some(split) = stem.filter(|stem| is_boolean && *stem != "valid").and_then(mask) {
            let outside = Some(Split::Test).filter(|_| split == Split::Train);
            return splits(&|value| {
                if answer(value) == Some(true) { Some(split) } else { outside }
            });
        }
        if filled().all(|value| split_named(value).is_some())
            && (is_called(&["split"]) || !values().eq(["valid"]))
        {
            return splits(&split_named);
        }
        if is_called(&["split"])
            || values().any(|value| split_named(value) == Some(Split::Train))
                && self.codes.is_some()
        {
            return Err(self.unknown_split(filled().find(|value| split_named(value).is_none())));
        }
        if is_called(&NEGATING) {
            let is_clear = |value: &str| {
                is_denial(value) || (answer(value).is_some() && !value.starts_with('-'))
            };
            return match filled().find(|value| !is_clear(value)) {
                Some(value) => Err(self.refusal(&[value])),
                None => falsity(&|value| is_denial(value) || answer(value) == Some(true)),
            };
        }
        let is_affirming = is_called(&AFFIRMING) || (word.is_none() && has(true));
        if is_affirming && values().all(|value| answer(value).is_some()) {
            return falsity(&|value| answer(value) == Some(false));
        }
        let is_no =
            |value: &str| ["no", "false"].iter().any(|word| word.eq_ignore_ascii_case(value));
        let is_varied = self.values.len() > 1;
        let may_negate = word.is_some_and(|word| word.contains("negat"))
            || (self.codes.is_some() && !is_called(&HARMLESS))
                && (filled().any(is_denial)
                    || is_varied
                        && (is_boolean
                            || filled().any(is_no)
                            || is_called(&AFFIRMING) && has(false)));
        if !may_negate {
            return Ok(Vec::new());
        }
        let mut suspects: Vec<_> = filled().collect();
        suspects.sort_by_key(|value| (!is_denial(value), answer(value) != Some(false)));
        suspects.truncate(if is_boolean && !is_affirming { 2 } else { 1 });
        Err(self.refusal(&suspects))
    }

    fn line_of(&self, value: &str) -> u64 {
        self.values.iter().find(|(known, _)| known == value).map_or(0, |(_, line)| *line)
    }

    fn refusal(&self, values: &[&str]) -> String {
        let rule = |value: &&str| {
            let flag = shell_word(&format!("{}={value}", self.key));
            format!(
                "If rows with {value:?}, as on line {}, are false, say --false-if {flag}",
                self.line_of(value)
            )
        };
        let ignore = format!("If every row is true, say --ignore-column {}", shell_word(&self.key));
        let advice: Vec<_> = values.iter().map(rule).chain([ignore]).collect();
        format!("{} may mark some triples as false.\n  {}", self.title(), advice.join("\n  "))
    }

    fn unknown_split(&self, value: Option<&str>) -> String {
        let value = value.unwrap_or_default();
        format!(
            "{} seems to give each triple's split, but {value:?} on line {} is none of train, valid and test. \
             To have the splits drawn instead, say --ignore-column {}",
            self.title(),
            self.line_of(value),
            shell_word(&self.key)
        )
    }
}
