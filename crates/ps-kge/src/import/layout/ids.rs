//! Turns the cells of a table's head and tail columns into ids, and refuses ids that could mean two things.

use std::borrow::Cow;
use std::path::Path;

use foldhash::HashSet;

use crate::base::{Error, Result, is_missing_marker};
use crate::import::formats::{FloatIds, HeaderWords, IdSpaces, ReadOptions, Row, id_space};

/// The head and tail columns of a table.
#[derive(Debug, Default)]
pub(crate) struct IdColumns {
    sides: [Side; 2],
    float_ids: Option<FloatIds>,
}

#[derive(Debug, Default)]
struct Side {
    title: String,
    /// The name of the id space, which goes before each id.
    space: Option<String>,
    /// The first id that is a whole number written as a float.
    float: Option<String>,
    has_other_than_floats: bool,
    has_integer: bool,
    /// All ids, if the column may be numbered apart from the other, and as long as every id is an integer.
    integers: Option<HashSet<u64>>,
}

impl Side {
    fn in_space<'a>(&self, id: &'a str) -> Cow<'a, str> {
        self.space.as_ref().map_or(id.into(), |space| format!("{space}::{id}").into())
    }

    fn only_floats(&self) -> Option<&str> {
        self.float.as_deref().filter(|_| !self.has_other_than_floats)
    }
}

/// `2` for `2.0`.
pub(crate) fn whole_part(id: &str) -> Option<&str> {
    let (whole, fraction) = id.split_once('.')?;
    (whole.parse::<i64>().is_ok()
        && !fraction.is_empty()
        && fraction.bytes().all(|digit| digit == b'0'))
    .then_some(whole)
}

impl IdColumns {
    /// `has_types` says whether other columns give the types, which already keep equal ids apart.
    pub(super) fn new(
        header: Option<&Row>,
        ends: [usize; 2],
        has_types: bool,
        options: &ReadOptions,
    ) -> Self {
        let words = header.map(HeaderWords::new);
        let stems =
            words.as_ref().map_or(["head", "tail"], |words| ends.map(|end| words.stem(end)));
        let may_differ = options.id_spaces.is_none()
            && !has_types
            && words.as_ref().is_some_and(|words| words.name_different_things(ends));
        let side = |side: usize| {
            let title = header.map_or("", |header| header.cell(ends[side]));
            let role = ["head", "tail"][side];
            let own =
                if stems[0] == stems[1] || stems[side].is_empty() { role } else { stems[side] };
            let space = match options.id_spaces {
                None => id_space(title),
                Some(IdSpaces::Separate) => id_space(title).or(Some(own)),
                Some(IdSpaces::Shared) => None,
            };
            Side {
                title: if header.is_some() {
                    format!("{title:?}")
                } else {
                    format!("column {}", ends[side] + 1)
                },
                space: space.map(String::from),
                integers: may_differ.then(HashSet::default),
                ..Side::default()
            }
        };
        Self { sides: [side(0), side(1)], float_ids: options.float_ids }
    }

    /// The id in `cell` of the head column, which is `side` 0, or of the tail column.
    pub(super) fn id<'a>(&mut self, side: usize, cell: &'a str) -> Cow<'a, str> {
        if matches!(cell, "" | "?") {
            return cell.into();
        }
        let (side, whole) = (&mut self.sides[side], whole_part(cell));
        if is_missing_marker(cell) {
            return side.in_space(cell);
        }
        side.has_other_than_floats |= whole.is_none();
        if side.float.is_none() && whole.is_some() {
            side.float = Some(cell.into());
        }
        let id = whole.filter(|_| self.float_ids == Some(FloatIds::Integers)).unwrap_or(cell);
        let integer = id.parse().ok();
        side.has_integer |= integer.is_some();
        match (integer, &mut side.integers) {
            (Some(integer), Some(integers)) => drop(integers.insert(integer)),
            _ => side.integers = None,
        }
        side.in_space(id)
    }

    /// Adds what another file of the data set has in its columns.
    pub(crate) fn join(&mut self, other: Self) {
        if self.sides[0].title.is_empty() {
            return *self = other;
        }
        for (own, other) in self.sides.iter_mut().zip(other.sides) {
            if own.only_floats().is_none() && other.only_floats().is_some() {
                (own.float, own.has_other_than_floats) = (other.float, false);
            }
            own.has_integer |= other.has_integer;
            if let Some(integers) = &mut own.integers {
                integers.extend(other.integers.into_iter().flatten());
            }
        }
    }

    /// Fails if one column is written as floats, as pandas does where a value is missing, and the other is not.
    pub(crate) fn check_floats(&self, path: &Path) -> Result<()> {
        let [head, tail] = &self.sides;
        for (own, other) in [(head, tail), (tail, head)] {
            if let (Some(id), None) = (own.only_floats(), self.float_ids)
                && (other.has_integer || own.has_integer)
            {
                let problem = format_args!(
                    "every id in {} is written as a float, such as {id}, and other ids are integers.\n  \
                     If {id} and {} are one entity, say --float-ids integers\n  If they are two, say --float-ids text",
                    own.title,
                    whole_part(id).unwrap_or_default()
                );
                return Err(Error::file(path, problem));
            }
        }
        Ok(())
    }

    /// Fails if columns that are named for different things have an integer in common.
    pub(crate) fn check_spaces(&self, path: &Path) -> Result<()> {
        let [head, tail] = &self.sides;
        let both = head.integers.as_ref().zip(tail.integers.as_ref());
        let Some(id) = both.and_then(|(heads, tails)| heads.intersection(tails).min()) else {
            return Ok(());
        };
        let problem = format_args!(
            "the id {id} is in both {} and {}.\n  If each column has its own numbering, say --id-spaces separate\n  \
             If {id} is one entity in both, say --id-spaces shared",
            head.title, tail.title
        );
        Err(Error::file(path, problem))
    }
}
