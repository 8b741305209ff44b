//! Options that override the detection of a file's layout.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::base::{Error, Result, clean};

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

    /// Fails if a table option is set. RDF and OpenKE files have a fixed layout.
    pub(crate) fn refuse_layout(&self, path: &Path) -> Result<()> {
        if self.columns.is_none() && self.separator.is_none() && !self.no_header {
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
/// `drug,action,gene` or `2,4,3`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Columns {
    /// Column indices, counted from 0.
    Numbers([usize; 3]),
    /// Header names, matched without regard to case.
    Names([String; 3]),
}

impl FromStr for Columns {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (order, parts): (_, Vec<_>) =
            (text.to_ascii_lowercase(), text.split(',').map(clean).collect());
        let wrong = || {
            Error::setting(
                "expected an order such as hrt or htr, or three different header names \
                 or numbers from 1, for the head, the relation and the tail",
            )
        };
        if let (3, [Some(head), Some(relation), Some(tail)]) =
            (order.len(), ['h', 'r', 't'].map(|letter| order.find(letter)))
        {
            return Ok(Self::Numbers([head, relation, tail]));
        }
        let parts @ [head, relation, tail]: [&str; 3] = parts.try_into().map_err(|_| wrong())?;
        match parts.map(str::parse::<usize>) {
            _ if parts.contains(&"") || head == relation || head == tail || relation == tail => {
                Err(wrong())
            }
            [Ok(a), Ok(b), Ok(c)] if a.min(b).min(c) > 0 => {
                Ok(Self::Numbers([a - 1, b - 1, c - 1]))
            }
            [Ok(_), Ok(_), Ok(_)] => Err(wrong()),
            _ => Ok(Self::Names(parts.map(String::from))),
        }
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numbers([head, relation, tail]) => {
                write!(f, "{},{},{}", head + 1, relation + 1, tail + 1)
            }
            Self::Names(names) => f.write_str(&names.join(",")),
        }
    }
}
