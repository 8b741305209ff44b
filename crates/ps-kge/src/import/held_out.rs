//! Reads test triples for a trained model, from files that it need not have been trained on.

use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::{ReadOptions, SplitFiles};
use crate::base::{Error, Result, TripleSample};
use crate::graph::{Graph, Names, Reading};

/// Triples to rank, in the numbering of the graph that a model was trained on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HeldOut {
    /// The triples whose entities and relation the model knows.
    pub triples: Vec<TripleSample>,
    /// The number of triples with an entity or a relation that the model lacks. They count as misses.
    pub unknown: usize,
    /// The number of triples that were left out because the model was trained or validated on them.
    pub seen: usize,
    /// Warnings about input that may have been misread.
    pub warnings: Vec<String>,
    /// Every triple of the files that the model can represent, to be filtered from the rankings.
    pub(crate) all_triples: Vec<TripleSample>,
}

impl HeldOut {
    /// Reads the test file of a folder, or else all the triples at `path`, and leaves out the training and validation
    /// triples of `graph`. Reading the data that a model was trained on therefore gives that model's test split. If the
    /// graph has targets, only their triples are kept.
    pub fn read(path: impl AsRef<Path>, options: &ReadOptions, graph: &Graph) -> Result<Self> {
        let path = path.as_ref();
        let files = SplitFiles::find(path)?;
        let (mut names, mut reading) = (Names::of(graph.labels()), Reading::default());
        let mut read = |file: &Option<PathBuf>| {
            file.as_ref().map(|file| reading.read(file, options, &mut names)).transpose()
        };
        let (train, valid, test) = (read(&files.train)?, read(&files.valid)?, read(&files.test)?);
        let mut all_triples: Vec<_> =
            [&train, &valid, &test].into_iter().flatten().flatten().copied().collect();
        if all_triples.is_empty() {
            return Err(Error::file(
                path,
                "found no test.txt or the like; give a folder that has one, or a single file",
            ));
        }

        let mut triples = graph.targeted(test.as_ref().unwrap_or(&all_triples));
        let given = triples.len();
        // A published test set may overlap its own training set, and is still ranked as published.
        let own_test: HashSet<_> = graph.test().iter().collect();
        let used: HashSet<_> = graph.train().iter().chain(graph.valid()).collect();
        triples.retain(|triple| own_test.contains(triple) || !used.contains(triple));
        let seen = given - triples.len();

        let is_known = |triple: &TripleSample| graph.labels.covers(triple);
        let total = triples.len();
        triples.retain(is_known);
        all_triples.retain(is_known);
        let problem = if given == 0 {
            "it has no triple of the model's targets"
        } else if total == 0 {
            "it has no triple to test on that the model was not trained or validated on"
        } else if triples.is_empty() {
            "each of its test triples has a name that the model lacks; is it the same graph?"
        } else {
            let unknown = total - triples.len();
            return Ok(Self { triples, unknown, seen, warnings: reading.warnings, all_triples });
        };
        Err(Error::file(path, problem))
    }
}
