//! Knows the words with which tables say yes, no, or which split a row is in.

use crate::base::is_missing_marker;
use crate::graph::Split;

const YES: [&str; 14] = [
    "true",
    "t",
    "yes",
    "y",
    "positive",
    "pos",
    "correct",
    "real",
    "valid",
    "supports",
    "wahr",
    "vrai",
    "verdadero",
    "+",
];
const NO: [&str; 14] = [
    "false",
    "f",
    "no",
    "n",
    "negative",
    "neg",
    "incorrect",
    "fake",
    "invalid",
    "refutes",
    "falsch",
    "faux",
    "falso",
    "-",
];
/// Words that may deny a triple, whatever their column is called.
const DENIALS: [&str; 18] = [
    "no",
    "not",
    "false",
    "negated",
    "negative",
    "neg",
    "absent",
    "refuted",
    "refutes",
    "rejected",
    "retracted",
    "disproved",
    "deprecated",
    "incorrect",
    "invalid",
    "wrong",
    "failed",
    "ineffective",
];
/// A value with more words than this is a sentence, in which `not` may mean anything.
const MAX_DENIAL_WORDS: usize = 4;

/// Whether `value` says yes or no.
pub(crate) fn answer(value: &str) -> Option<bool> {
    match value.parse::<f64>() {
        Ok(1.0) => Some(true),
        Ok(0.0 | -1.0) => Some(false),
        _ => (is_in(&YES, value) || is_in(&NO, value)).then(|| is_in(&YES, value)),
    }
}

pub(super) fn words(value: &str) -> impl Iterator<Item = &str> {
    value.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Whether `value` is a short phrase such as `refuted` or `not associated`.
pub(super) fn may_deny(value: &str) -> bool {
    words(value).count() <= MAX_DENIAL_WORDS && words(value).any(is_denial)
}

pub(super) fn is_denial(word: &str) -> bool {
    is_in(&DENIALS, word)
}

pub(crate) fn is_blank(value: &str) -> bool {
    value.is_empty() || is_missing_marker(value)
}

/// The split that a value such as `dev` or `train_set` names.
pub(crate) fn split_named(value: &str) -> Option<Split> {
    let value = value.to_lowercase();
    match value.strip_suffix("set").unwrap_or(&value).trim_end_matches(['_', '-', ' ']) {
        "train" | "training" | "trn" => Some(Split::Train),
        "valid" | "validation" | "val" | "dev" | "eval" => Some(Split::Valid),
        "test" | "testing" | "tst" | "holdout" => Some(Split::Test),
        _ => None,
    }
}

fn is_in(list: &[&str], value: &str) -> bool {
    list.iter().any(|word| word.eq_ignore_ascii_case(value))
}
