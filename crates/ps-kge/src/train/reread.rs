//! Reads a run's graph again, to resume the run.

use std::path::Path;

use super::{Fingerprint, Plan};
use crate::base::Result;
use crate::graph::Graph;
use crate::import::ReadOptions;

/// The encodings that a run of format version 1 could read without being told, and did not record.
const UNRECORDED_ENCODINGS: [&str; 3] = ["windows-1252", "utf-16le", "utf-16be"];

impl Plan {
    /// Reads the run's data at `path`, and returns the graph with the options that have read it.
    ///
    /// A run of format version 1 did not record everything about how it read its data. If `options` do not give its
    /// graph, the other ways in which it could have read are tried, and one counts only if its checksum is the run's.
    pub fn reread(
        &self,
        path: &Path,
        options: &ReadOptions,
        earlier: Option<&Graph>,
    ) -> Result<(Graph, ReadOptions)> {
        let read = |options: ReadOptions| {
            let graph = match earlier {
                Some(earlier) => Graph::read_after(path, &options, earlier, self.seed),
                None => Graph::read_with(path, &options, self.seed),
            };
            graph.map(|graph| (graph, options))
        };
        let is_same = |found: &Result<(Graph, _)>| {
            found.as_ref().is_ok_and(|(graph, _)| Fingerprint::new(graph) == self.graph)
        };
        let first = read(options.clone());
        if is_same(&first) || self.has_whole_reading {
            return first;
        }
        let others = UNRECORDED_ENCODINGS
            .map(|label| Some(label.into()))
            .into_iter()
            .filter(|_| first.is_err());
        let ways = [options.encoding.clone()].into_iter().chain(others).flat_map(|encoding| {
            [(false, false), (true, false), (true, true)].map(|(is_verbatim, no_header)| {
                ReadOptions {
                    encoding: encoding.clone(),
                    is_verbatim,
                    no_header: options.no_header || no_header,
                    ..options.clone()
                }
            })
        });
        let found = ways.filter(|way| way != options).map(read).find(is_same);
        found.unwrap_or(first)
    }
}
