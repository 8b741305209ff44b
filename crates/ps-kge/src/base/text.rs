//! The rules for names as text: how they are trimmed and compared, how types are listed, and how they are quoted.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

/// What data frames, spreadsheets and databases write for a missing value.
const MISSING_MARKERS: [&str; 11] =
    ["nan", "NaN", "NULL", "null", "None", "NA", "N/A", "n/a", "#N/A", "<NA>", "\\N"];

/// Trims white space, byte-order marks and zero-width spaces. Every name in a file or an argument is trimmed by this
/// one rule.
pub(crate) fn clean(name: &str) -> &str {
    name.trim_matches(|letter: char| {
        letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}')
    })
}

/// The name in Unicode's NFC, so that `é` is one name whether it is stored as one code point or as two.
pub(crate) fn composed(name: &str) -> Cow<'_, str> {
    if name.is_ascii() || is_nfc(name) {
        name.into()
    } else {
        name.nfc().collect::<String>().into()
    }
}

/// The name as a keyboard gives it: in NFC, and with an ordinary space for a no-break space or any other kind.
pub(crate) fn as_typed(name: &str) -> Cow<'_, str> {
    let is_odd_space = |letter: char| letter.is_whitespace() && !letter.is_ascii();
    let name = composed(name);
    if name.contains(is_odd_space) { name.replace(is_odd_space, " ").into() } else { name }
}

/// The name in double quotes, for a user to copy. `{:?}` would also escape the vowel signs of Hindi or Thai.
pub(crate) fn quoted(name: &str) -> String {
    let mut quoted = String::from('"');
    for letter in name.chars() {
        if letter.is_control() || matches!(letter, '"' | '\\') {
            quoted.extend(letter.escape_debug());
        } else {
            quoted.push(letter);
        }
    }
    quoted + "\""
}

pub(crate) fn is_missing_marker(name: &str) -> bool {
    MISSING_MARKERS.contains(&name)
}

/// The types in a cell such as `Drug|Chemical`, `Drug;Chemical` or `['Drug', 'Chemical']`.
pub(crate) fn split_types(types: &str) -> impl Iterator<Item = &str> {
    let is_padding = |letter: char| letter.is_whitespace() || "[]{}'\"".contains(letter);
    types
        .split(['|', ';', ','])
        .map(move |kind| kind.trim_matches(is_padding))
        .filter(|kind| !kind.is_empty())
}

/// A comma outside a list may as well be part of one type's name, so it does not make two entities one.
pub(crate) fn share_a_type(types: &str, others: &str) -> bool {
    if [types, others].iter().any(|types| types.contains(',') && !types.starts_with(['[', '{'])) {
        return types == others;
    }
    types == others || split_types(types).any(|kind| split_types(others).any(|other| kind == other))
}

/// Quotes `word` for a shell, so that a flag in a message works when it is copied.
pub(crate) fn shell_word(word: &str) -> String {
    let is_plain =
        word.chars().all(|letter| letter.is_alphanumeric() || "_-+.,:=/@".contains(letter));
    if is_plain {
        word.into()
    } else {
        shlex::try_quote(word).map_or_else(|_| word.into(), Cow::into_owned)
    }
}
