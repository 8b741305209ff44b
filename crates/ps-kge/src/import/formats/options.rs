//! Options that override the detection of a file's layout.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use encoding_rs::Encoding;

use crate::base::{Error, Result, clean};
use crate::graph::Graph;

/// How to read a graph. Whatever is not set is detected from the files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The columns of the head, the relation and the tail.
    pub columns: Option<Columns>,
    /// The ASCII character between fields.
    pub separator: Option<u8>,
    /// Reads the first row as a triple, even if it looks like a header.
    pub no_header: bool,
    /// A table of the entities' ids, display names and types.
    pub nodes: Option<PathBuf>,
    /// The relations to validate and test on. Empty means all relations.
    pub targets: Vec<String>,
    /// The encoding of the text files that have no byte-order mark, by a label of the WHATWG Encoding Standard.
    pub encoding: Option<String>,
    /// The relation of a table that has only heads and tails.
    pub relation_name: Option<String>,
    /// The relation of such a table if `relation_name` is not set. It is no error if the table names its relations.
    pub(crate) usual_relation: Option<String>,
    /// The values that mark a row as a false triple.
    pub false_if: Vec<FalseIf>,
    /// Columns that mark nothing, whatever they hold, by their names or their numbers from 1.
    pub ignored_columns: Vec<String>,
    /// Whether an id means the same in the head column and in the tail column.
    pub id_spaces: Option<IdSpaces>,
    /// What an id such as `2.0` means.
    pub float_ids: Option<FloatIds>,
    /// Reads as a run of format version 1 did: every row is one true triple, every name stands as it is, only a header in
    /// known words is one, and nothing is asked about ids.
    pub(crate) is_verbatim: bool,
    /// Passes on a row that lacks fields as an incomplete one, instead of refusing the file.
    pub(crate) allows_short_rows: bool,
}

/// A value that marks a row as a false triple. Parses from `COLUMN=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FalseIf {
    /// The column's name, or its number from 1.
    pub column: String,
    /// The value, which is matched without regard to ASCII case.
    pub value: String,
}

impl FromStr for FalseIf {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rule = text.split_once('=').filter(|(column, _)| !clean(column).is_empty());
        let (column, value) =
            rule.ok_or_else(|| Error::setting("expected COLUMN=VALUE, such as label=0"))?;
        Ok(Self { column: clean(column).into(), value: clean(value).into() })
    }
}

/// Whether an id means the same in the head column and in the tail column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdSpaces {
    /// An id is one entity wherever it stands, and whatever types it has.
    Shared,
    /// Each column has its own ids. They get the column's name before them, as in `drug::1`.
    Separate,
}

/// What an id such as `2.0` means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatIds {
    /// It is the id `2`.
    Integers,
    /// It is an id of its own.
    Text,
}

impl ReadOptions {
    /// Sets [`columns`](field@Self::columns).
    #[must_use]
    pub fn columns(self, columns: Columns) -> Self {
        Self { columns: Some(columns), ..self }
    }

    /// Sets [`separator`](field@Self::separator).
    #[must_use]
    pub fn separator(self, separator: u8) -> Self {
        Self { separator: Some(separator), ..self }
    }

    /// Sets [`no_header`](field@Self::no_header).
    #[must_use]
    pub fn no_header(self, no_header: bool) -> Self {
        Self { no_header, ..self }
    }

    /// Sets [`nodes`](field@Self::nodes).
    #[must_use]
    pub fn nodes(self, nodes: impl Into<PathBuf>) -> Self {
        Self { nodes: Some(nodes.into()), ..self }
    }

    /// Sets [`targets`](field@Self::targets).
    #[must_use]
    pub fn targets(self, targets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { targets: targets.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets [`encoding`](field@Self::encoding).
    #[must_use]
    pub fn encoding(self, label: impl Into<String>) -> Self {
        Self { encoding: Some(label.into()), ..self }
    }

    /// Makes a table of only heads and tails mean the one target of `graph`, or its one relation.
    #[must_use]
    pub fn for_graph(self, graph: &Graph) -> Self {
        let relations = &graph.labels().relations;
        let mut targets = (0..).zip(relations).filter(|(relation, _)| graph.is_target(*relation));
        let usual_relation =
            targets.next().filter(|_| targets.next().is_none()).map(|(_, name)| name.clone());
        Self { usual_relation, ..self }
    }

    /// Fails if the encoding is unknown.
    pub fn check(&self) -> Result<()> {
        match &self.encoding {
            Some(label) if self.decoder().is_none() => Err(Error::setting(format_args!(
                "there is no encoding called {label:?}; some are windows-1252, windows-1251, shift_jis, gbk and utf-16le"
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_relation_name(&self, path: &Path, lacks_relation: bool) -> Result<()> {
        if self.relation_name.is_none() || lacks_relation {
            return Ok(());
        }
        Err(Error::file(path, "it names its relations itself; leave --relation-name out"))
    }

    pub(super) fn decoder(&self) -> Option<&'static Encoding> {
        Encoding::for_label_no_replacement(self.encoding.as_ref()?.as_bytes())
    }

    /// Fails if a table option is set. RDF, OpenKE and LibKGE files have a fixed layout.
    pub(crate) fn refuse_layout(&self, path: &Path) -> Result<()> {
        let has_id_options = self.id_spaces.is_some() || self.float_ids.is_some();
        if self.columns.is_none() && self.separator.is_none() && !self.no_header && !has_id_options
        {
            return Ok(());
        }
        Err(Error::file(
            path,
            "its format has no columns, separator or header to choose; leave those options out",
        ))
    }
}

/// The columns of the head, the relation and the tail.
///
/// Parses from an order, such as `htr`, or from three header names or column numbers counted from 1, such as
/// `drug,action,gene` or `2,4,3`. Two names or numbers are the head and the tail of a table with one relation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Columns {
    /// Column indices, counted from 0.
    Numbers(Vec<usize>),
    /// Header names, matched without regard to case.
    Names(Vec<String>),
}

impl FromStr for Columns {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (order, parts): (_, Vec<_>) =
            (text.to_ascii_lowercase(), text.split(',').map(clean).collect());
        let wrong = || {
            Error::setting(
                "expected an order such as hrt or htr, or three different header names \
                 or numbers from 1, for the head, the relation and the tail, or two for the head and the tail",
            )
        };
        if let (3, [Some(head), Some(relation), Some(tail)]) =
            (order.len(), ['h', 'r', 't'].map(|letter| order.find(letter)))
        {
            return Ok(Self::Numbers(vec![head, relation, tail]));
        }
        let is_repeated = |place: usize| parts[..place].contains(&parts[place]);
        if !(2..=3).contains(&parts.len())
            || parts.contains(&"")
            || (0..parts.len()).any(is_repeated)
        {
            return Err(wrong());
        }
        match parts.iter().map(|part| part.parse::<usize>()).collect::<Result<Vec<_>, _>>() {
            Ok(numbers) if numbers.contains(&0) => Err(wrong()),
            Ok(numbers) => Ok(Self::Numbers(numbers.iter().map(|number| number - 1).collect())),
            Err(_) => Ok(Self::Names(parts.into_iter().map(String::from).collect())),
        }
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numbers(numbers) => f.write_str(
                &numbers
                    .iter()
                    .map(|number| (number + 1).to_string())
                    .collect::<Vec<_>>()
                    .join(","),
            ),
            Self::Names(names) => f.write_str(&names.join(",")),
        }
    }
}
