//! A set of named triples, split for training, validation and testing.

use std::fmt;
use std::sync::Arc;

use foldhash::HashSet;
use serde::Serialize;

use super::split::Splitter;
use super::{Names, Reading, family};
use crate::base::{Error, Labels, Result, TripleSample, clean};

/// One of a graph's three sets of triples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    /// The triples that a model is trained on.
    Train,
    /// The triples that decide when to stop, and which model to keep.
    Valid,
    /// The triples that the final score is measured on.
    Test,
}

impl Split {
    /// All three splits.
    pub const ALL: [Self; 3] = [Self::Train, Self::Valid, Self::Test];

    /// `train`, `valid` or `test`.
    pub fn name(self) -> &'static str {
        ["train", "valid", "test"][self as usize]
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A set of named triples, split for training, validation and testing. No split repeats a triple.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) labels: Labels,
    pub(crate) train: Arc<[TripleSample]>,
    pub(crate) valid: Vec<TripleSample>,
    pub(crate) test: Vec<TripleSample>,
    /// The triples of each split that the data marks as false.
    pub(crate) false_triples: [Vec<TripleSample>; 3],
    /// The triples that an earlier model was trained on, and that this graph lacks.
    pub(crate) inherited: Vec<TripleSample>,
    /// The relations to validate and test on. Empty means all relations.
    pub(crate) targets: Vec<u32>,
    pub(crate) reading: Reading,
}

/// Graphs are equal if their names, splits and targets are equal, however they were read.
impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        (&self.labels, &self.train, &self.valid, &self.test, &self.false_triples, &self.targets)
            == (
                &other.labels,
                &other.train,
                &other.valid,
                &other.test,
                &other.false_triples,
                &other.targets,
            )
    }
}

impl Graph {
    /// Builds a graph from `[head, relation, tail]` names, and splits it as [`read`](Self::read) splits one file.
    ///
    /// ```
    /// let graph = ps_kge::Graph::from_triples([["aspirin", "treats", "headache"]], 0)?;
    /// assert_eq!(graph.labels().entities, ["aspirin", "headache"]);
    /// # Ok::<(), ps_kge::Error>(())
    /// ```
    pub fn from_triples(
        triples: impl IntoIterator<Item = [impl AsRef<str>; 3]>,
        seed: u64,
    ) -> Result<Self> {
        let (mut names, mut distinct, mut train) =
            (Names::default(), HashSet::default(), Vec::new());
        for (index, triple) in triples.into_iter().enumerate() {
            let given = triple.each_ref().map(|name| clean(name.as_ref()));
            let triple = names
                .checked_triple(given, Default::default())
                .map_err(|problem| Error::Name { problem: format!("triple {index}: {problem}") })?;
            train.extend(distinct.insert(triple).then_some(triple));
        }
        if train.is_empty() {
            return Err(Error::setting("a graph needs at least one triple"));
        }
        Ok(Self { train: train.into(), ..Self::empty(names.into_labels()) }
            .draw_splits(true, None, seed))
    }

    /// Generates the family ties of about `people` people.
    ///
    /// Every triple follows from others, including its inverse, so a model that learns the rules can predict the
    /// held-out triples.
    pub fn family(people: usize, seed: u64) -> Self {
        let (labels, triples) = family::generate(people, seed);
        Self { train: triples.into(), ..Self::empty(labels) }.draw_splits(false, None, seed)
    }

    /// A copy of the graph with all of its triples in the training split.
    #[must_use]
    pub fn merged(&self) -> Self {
        let mut triples: Vec<_> = self.triples().collect();
        triples.sort_unstable();
        triples.dedup();
        Self { train: triples.into(), valid: Vec::new(), test: Vec::new(), ..self.clone() }
    }

    pub(crate) fn empty(labels: Labels) -> Self {
        Self {
            labels,
            train: Arc::default(),
            valid: Vec::new(),
            test: Vec::new(),
            false_triples: Default::default(),
            inherited: Vec::new(),
            targets: Vec::new(),
            reading: Reading::default(),
        }
    }

    /// Holds the validation split and the test split out of the training triples, each unless it has triples already.
    /// `earlier` is the graph of a model that training goes on from.
    pub(crate) fn draw_splits(
        mut self,
        keeps_mirrors: bool,
        earlier: Option<&Self>,
        seed: u64,
    ) -> Self {
        let before = earlier.map(|earlier| self.inherit(earlier));
        let drawn: Vec<_> = [Split::Valid, Split::Test]
            .into_iter()
            .filter(|&split| self.split(split).is_empty())
            .collect();
        if drawn.is_empty() {
            return self;
        }
        let mut splitter = Splitter::new(&self, keeps_mirrors, before.as_ref(), seed);
        let [test, valid] = [Split::Test, Split::Valid].map(|split| {
            if drawn.contains(&split) {
                splitter.hold_out(split)
            } else {
                self.split(split).to_vec()
            }
        });
        (self.train, self.valid, self.test) = (splitter.into_rest().into(), valid, test);
        if drawn.contains(&Split::Test) {
            self.hold_out_false_triples(seed);
        }
        self.reading.drawn = drawn;
        self
    }

    /// The names of the entities and relations.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The triples to train on.
    pub fn train(&self) -> &[TripleSample] {
        &self.train
    }

    /// The triples that decide when to stop, and which model to keep. A tiny graph may have none.
    pub fn valid(&self) -> &[TripleSample] {
        &self.valid
    }

    /// The triples that the final score is measured on. A tiny graph may have none.
    pub fn test(&self) -> &[TripleSample] {
        &self.test
    }

    /// The triples of one split.
    pub fn split(&self, split: Split) -> &[TripleSample] {
        [self.train(), self.valid(), self.test()][split as usize]
    }

    /// The names of the target relations, which validation and testing are limited to. Empty means all relations.
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().map(|&relation| self.labels.relations[relation as usize].as_str())
    }

    /// The `triples` that have a target relation, or all of them if the graph has no targets.
    pub fn targeted(&self, triples: &[TripleSample]) -> Vec<TripleSample> {
        triples.iter().copied().filter(|triple| self.is_target(triple.relation)).collect()
    }

    pub(crate) fn is_target(&self, relation: u32) -> bool {
        self.targets.is_empty() || self.targets.contains(&relation)
    }

    /// The report of how the graph's files were read.
    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// The triples of all splits.
    pub fn triples(&self) -> impl Iterator<Item = TripleSample> + '_ {
        self.train.iter().chain(&self.valid).chain(&self.test).copied()
    }

    /// Each entity's degree in the training split.
    pub(crate) fn degrees(&self) -> Vec<usize> {
        let mut degrees = vec![0; self.labels.entities.len()];
        self.train
            .iter()
            .flat_map(|triple| [triple.head, triple.tail])
            .for_each(|entity| degrees[entity as usize] += 1);
        degrees
    }
}
