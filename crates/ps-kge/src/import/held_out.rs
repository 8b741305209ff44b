//! Reads test triples for a trained model, from files that it need not have been trained on.

use std::hash::BuildHasher;
use std::path::Path;

use foldhash::HashSet;
use foldhash::quality::FixedState;

use super::{Facts, Findings, Numbering, ReadOptions, SplitFiles, Statement};
use crate::base::{Error, Result, TripleSample};
use crate::graph::{Graph, Lookup, Split};

/// Triples to rank, in the numbering of the graph that a model was trained on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HeldOut {
    /// The triples whose entities and relation the model knows.
    pub triples: Vec<TripleSample>,
    /// The triples that the data marks as false, if the model knows their names.
    pub false_triples: Vec<TripleSample>,
    /// The number of triples with an entity or a relation that the model lacks. They count as misses.
    pub unknown: usize,
    /// The number of triples that were left out because the model was trained or validated on them.
    pub seen: usize,
    /// Warnings about input that may have been misread.
    pub warnings: Vec<String>,
    /// Every triple of the files that the model can represent, to be filtered from the rankings.
    pub(crate) all_triples: Vec<TripleSample>,
}

/// A triple of a file, as a model knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Found {
    Known(TripleSample),
    /// The hash of the names tells such triples apart.
    Unknown {
        hash: u64,
        relation: Option<u32>,
    },
}

impl Numbering for Lookup<'_> {
    type Triple = Found;

    fn number(&mut self, statement: &Statement<'_>) -> Result<Found, String> {
        let unknown = |_| Found::Unknown {
            hash: FixedState::default().hash_one(statement.names),
            relation: self.relation_named(statement.names[1]),
        };
        Ok(self
            .triple(statement.names, statement.details.map(|[_, kind]| kind))
            .map_or_else(unknown, Found::Known))
    }

    fn warnings(found: &Findings, _: &[Found]) -> Vec<String> {
        found.guesses.warnings(&[]).collect()
    }

    /// The types of the relation's sides tell such ids apart.
    fn may_merge_ids(&self) -> bool {
        false
    }
}

impl HeldOut {
    /// Reads the test split of the data at `path`, or else all of its triples, and leaves out the training and validation
    /// triples of `graph`. Reading the data that a model was trained on therefore gives that model's test split. If the
    /// graph has targets, only their triples are kept. Entities may be given by their display names.
    pub fn read(path: impl AsRef<Path>, options: &ReadOptions, graph: &Graph) -> Result<Self> {
        let path = path.as_ref();
        options.check()?;
        let files = SplitFiles::find(path)?;
        if files.is_empty() {
            return Err(SplitFiles::missing(path, Split::Test));
        }
        let facts = Facts::read(path, &files, options, &mut Lookup::of(graph))?;
        let has_test = !facts.true_triples[Split::Test as usize].is_empty();
        let tested = |splits: &[Vec<Found>; 3]| {
            let first = if has_test { Split::Test } else { Split::Train };
            let found = splits[first as usize..].iter().flatten().copied();
            let is_target = |found: &Found| match *found {
                Found::Known(triple) => graph.is_target(triple.relation),
                Found::Unknown { relation, .. } => {
                    relation.map_or(graph.targets.is_empty(), |relation| graph.is_target(relation))
                }
            };
            found.filter(is_target).collect::<Vec<_>>()
        };
        let known = |found: &[Found]| {
            let known =
                |found: &Found| if let Found::Known(triple) = found { Some(*triple) } else { None };
            found.iter().filter_map(known).collect::<Vec<_>>()
        };
        let given = tested(&facts.true_triples);
        let mut triples = known(&given);
        let unknown = given.len() - triples.len();
        // A published test set may overlap its own training set, and is still ranked as published.
        let own_test: HashSet<_> = graph.test().iter().collect();
        let used: HashSet<_> =
            graph.train().iter().chain(graph.valid()).chain(&graph.inherited).collect();
        triples.retain(|triple| own_test.contains(triple) || !used.contains(triple));
        let seen = given.len() - unknown - triples.len();

        let calibrating: HashSet<_> = graph.false_triples[..2].iter().flatten().collect();
        let mut false_triples = known(&tested(&facts.false_triples));
        false_triples
            .retain(|triple| !used.contains(triple) && (has_test || !calibrating.contains(triple)));
        let problem = if given.is_empty() {
            "it has no true triple of the model's targets"
        } else if triples.len() + unknown == 0 {
            "it has no triple to test on that the model was not trained or validated on"
        } else if triples.is_empty() {
            "each of its test triples has a name that the model lacks; is it the same graph?"
        } else {
            let (all_triples, warnings) =
                (known(&facts.true_triples.concat()), facts.reading.warnings);
            return Ok(Self { triples, false_triples, unknown, seen, warnings, all_triples });
        };
        Err(Error::file(path, problem))
    }
}
