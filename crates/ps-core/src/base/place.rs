//! Defines a server's place in a group of servers, which decides the part of each table that the server holds.

use std::fmt;

use super::{Error, MAX_SERVERS, Result, seed};

/// A server's position in a group of servers. The server takes its place from the first client that writes,
/// and from then on refuses callers that assume another place. The default is a standalone server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The server's index in the group, counted from 0.
    pub index: usize,
    /// How many servers share the tables.
    pub count: usize,
    /// A random number that identifies the group, or 0 for a standalone server.
    pub group: u64,
}

impl Default for Place {
    fn default() -> Self {
        Self { index: 0, count: 1, group: 0 }
    }
}

impl Place {
    /// Whether the server is standalone, and so holds the whole of every table.
    pub fn is_alone(&self) -> bool {
        self.count == 1
    }

    /// The index of the server that holds row `key` of each row table. Stored tables depend on this mapping, so it must
    /// not change. Part of the advanced layer.
    pub fn holder(self, key: u64) -> usize {
        // Shards are chosen by a different hash, so that each server's rows spread over all of its shards.
        (((seed::derive(1, key) >> 32) * self.count as u64) >> 32) as usize
    }

    /// The places of all the servers, in order.
    pub fn all(self) -> impl ExactSizeIterator<Item = Self> + Clone {
        (0..self.count).map(move |index| Self { index, ..self })
    }

    /// Whether this server is a follower. The first server of a group decides, and the others follow its log.
    pub(crate) fn follows(self) -> bool {
        self.index > 0
    }

    pub(crate) fn check(self) -> Result<()> {
        let Self { index, count, group } = self;
        if index < count && count <= MAX_SERVERS && (count > 1 || group == 0) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "there is no place {index} among {count} servers of group {group}; a group has 2 to {MAX_SERVERS}"
        )))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_alone() {
            return f.write_str("a lone server");
        }
        write!(f, "server {} of {} in group {:04x}", self.index + 1, self.count, self.group >> 48)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::leading_bits;

    #[test]
    fn each_servers_rows_spread_over_all_of_its_shards() {
        let (place, mut counts) = (Place { index: 0, count: 2, group: 1 }, [[0; 2]; 2]);
        (0..4000).for_each(|key| counts[place.holder(key)][leading_bits(key, 1)] += 1);
        assert!(counts.as_flattened().iter().all(|count| (900..1100).contains(count)));
    }
}
