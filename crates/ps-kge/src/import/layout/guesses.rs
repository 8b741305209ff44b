//! Warns when a table's guessed layout looks wrong.

use foldhash::HashSet;

use crate::base::TripleSample;

/// Fewer triples than this are too few to judge a layout by statistics.
const MIN_TRIPLES: usize = 20;
/// A head or tail column with at most this many distinct names, where the other has ten times as many, probably holds
/// categories.
const MAX_CATEGORIES: usize = 8;

/// The guesses that were made about a table's layout.
#[derive(Clone, Debug, Default)]
pub(crate) struct Guesses {
    /// If the first row was taken for a triple, the flag that makes it the header.
    pub(super) header_flag: Option<String>,
    pub(super) has_one_relation: bool,
    pub(super) has_guessed_order: bool,
    /// Whether the header has columns that were ignored.
    pub(super) has_guessed_columns: bool,
    /// The line of a row that was skipped as a title or a comment, although it is as wide as a triple.
    pub(super) skipped_line: Option<u64>,
}

impl Guesses {
    /// The warnings for the guesses that `triples` make doubtful.
    pub(crate) fn warnings(
        &self,
        triples: &[TripleSample],
    ) -> impl Iterator<Item = String> + use<> {
        let skipped = self.skipped_line.map(|line| {
            format!("line {line} was skipped as a title or a comment; if it is a triple, say --no-header")
        });
        let are_many = triples.len() >= MIN_TRIPLES;
        // Pairs have no relation that would recur, so nothing else gives their header away.
        let header = self
            .header(triples)
            .filter(|_| are_many || (self.has_one_relation && triples.len() > 2));
        [skipped, header, self.columns(triples).filter(|_| are_many)].into_iter().flatten()
    }

    fn header(&self, triples: &[TripleSample]) -> Option<String> {
        let (first, rest) = triples.split_first()?;
        let shares_a_name = |triple: &TripleSample| {
            (triple.relation == first.relation && !self.has_one_relation)
                || [first.head, first.tail]
                    .iter()
                    .any(|&end| end == triple.head || end == triple.tail)
        };
        self.header_flag.as_ref().filter(|_| !rest.iter().any(shares_a_name)).map(|flag| {
            format!("its first row was read as a triple, but has no name that another has; if it is a header, say {flag}")
        })
    }

    fn columns(&self, triples: &[TripleSample]) -> Option<String> {
        if !self.has_guessed_order && !self.has_guessed_columns {
            return None;
        }
        let distinct = |column: fn(&TripleSample) -> u32| {
            triples.iter().map(column).collect::<HashSet<_>>().len()
        };
        let (heads, relations, tails) = (
            distinct(|triple| triple.head),
            distinct(|triple| triple.relation),
            distinct(|triple| triple.tail),
        );
        let (role, order, count) =
            if heads <= tails { ("head", "rht", heads) } else { ("tail", "htr", tails) };
        if self.has_guessed_order {
            return (2 * count <= relations).then(|| {
                format!(
                    "the column that was read as the relation has {relations} names, and another only {count}; if that one is the relation, say --columns {order}"
                )
            });
        }
        (count <= MAX_CATEGORIES && 10 * count <= heads.max(tails)).then(|| {
            format!(
                "the column that was read as the {role} has only {count} names; if another is meant, name the head, the relation and the tail with --columns"
            )
        })
    }
}
