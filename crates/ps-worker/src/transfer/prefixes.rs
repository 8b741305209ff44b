//! Matches a file's tensors to tables when their names differ by a prefix, as when a wrapper adds `module.` or
//! `model.`.

use std::collections::{BTreeMap, HashSet};

/// The prefixes by which the tensors' names and the tables' names differ. At least one of the two is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Prefixes<'a> {
    pub(super) of_tensors: &'a str,
    pub(super) of_tables: &'a str,
}

impl<'a> Prefixes<'a> {
    /// Finds the prefixes that match the most tables to tensors, preferring no prefix. Fails with two candidates that
    /// tie.
    pub(super) fn find(tensors: &[&'a str], tables: &[&'a str]) -> Result<Self, [Self; 2]> {
        let mut votes = BTreeMap::<Self, usize>::new();
        let mut count = |longer: &[&'a str], shorter: &[&'a str], prefixes: fn(&'a str) -> Self| {
            let shorter: HashSet<_> = shorter.iter().copied().collect();
            for name in longer {
                let splits = name.match_indices('.').map(|(dot, _)| name.split_at(dot + 1));
                for (prefix, _) in splits.filter(|(_, rest)| shorter.contains(rest)) {
                    *votes.entry(prefixes(prefix)).or_default() += 1;
                }
            }
        };
        count(tensors, tables, |of_tensors| Self { of_tensors, of_tables: "" });
        count(tables, tensors, |of_tables| Self { of_tensors: "", of_tables });
        let names: HashSet<_> = tensors.iter().copied().collect();
        let exact = tables.iter().filter(|table| names.contains(*table)).count();
        let most = votes.values().copied().max().unwrap_or(0);
        let mut best = votes
            .into_iter()
            .filter(|&(_, count)| count == most && count > exact)
            .map(|(prefixes, _)| prefixes);
        match (best.next(), best.next()) {
            (Some(first), Some(second)) => Err([first, second]),
            (best, _) => Ok(best.unwrap_or_default()),
        }
    }

    /// The names that the tensor for `table` may have, best first. The table's own name comes last, since an output
    /// head may lie outside the wrapper.
    pub(super) fn tensors_for(self, table: &str) -> impl Iterator<Item = String> {
        let moved =
            table.strip_prefix(self.of_tables).map(|rest| format!("{}{rest}", self.of_tensors));
        moved.into_iter().chain([table.into()])
    }
}
