//! A set of named facts, split for training, validation and testing.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::folder::SplitFiles;
use super::names::Names;
use super::{family, split, tsv};
use crate::{Error, Result, TripleSample};

/// The names of a graph's entities and relations, in the order of their numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Labels {
    /// Every entity of every split.
    pub entities: Vec<String>,
    /// Every relation, without the reciprocals.
    pub relations: Vec<String>,
}

/// A set of named facts, split for training, validation and testing. No split repeats a fact.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) labels: Labels,
    /// Never empty.
    pub(crate) train: Arc<[TripleSample]>,
    pub(crate) valid: Vec<TripleSample>,
    pub(crate) test: Vec<TripleSample>,
    pub(crate) drawn: Vec<&'static str>,
}

/// Graphs are equal when their names and splits are, wherever those came from.
impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        (&self.labels, &self.train, &self.valid, &self.test)
            == (&other.labels, &other.train, &other.valid, &other.test)
    }
}

impl Graph {
    /// Reads a folder of `train`, `valid` and `test` files, or one file.
    ///
    /// Each line is a head, a relation and a tail, separated by tabs. A split that has no file is
    /// held out of the training facts, as `seed` picks.
    pub fn read(path: impl AsRef<Path>, seed: u64) -> Result<Self> {
        let path = path.as_ref();
        let files = SplitFiles::find(path)?;
        let no_train = || {
            Error::file(
                path,
                "found no train.txt or train.tsv; give a folder that has one, or a single file",
            )
        };
        let mut names = Names::default();
        let train = tsv::read(&files.train.ok_or_else(no_train)?, &mut names)?;
        let mut read =
            |file: Option<PathBuf>| file.map(|file| tsv::read(&file, &mut names)).transpose();
        let (valid, test) = (read(files.valid)?, read(files.test)?);
        Ok(Self::complete(names.into_labels(), train, valid, test, seed))
    }

    /// Generates the family ties of about `people` people.
    ///
    /// Every fact follows from others, so a model that learns the rules can find those held out.
    pub fn family(people: usize, seed: u64) -> Self {
        let (labels, facts) = family::generate(people, seed);
        Self::complete(labels, facts, None, None, seed)
    }

    fn complete(
        labels: Labels,
        mut train: Vec<TripleSample>,
        valid: Option<Vec<TripleSample>>,
        test: Option<Vec<TripleSample>>,
        seed: u64,
    ) -> Self {
        let drawn = [("valid", &valid), ("test", &test)]
            .into_iter()
            .filter(|(_, given)| given.is_none())
            .map(|(name, _)| name)
            .collect();
        let size = split::held_out_size(train.len());
        let mut or_held_out = |given: Option<_>| {
            given.unwrap_or_else(|| split::hold_out(&mut train, &labels, size, seed))
        };
        let (test, valid) = (or_held_out(test), or_held_out(valid));
        Self { labels, train: train.into(), valid, test, drawn }
    }

    /// The names behind the numbers.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The facts to train on.
    pub fn train(&self) -> &[TripleSample] {
        &self.train
    }

    /// The facts that decide when to stop, and which model to keep. A tiny graph may have none.
    pub fn valid(&self) -> &[TripleSample] {
        &self.valid
    }

    /// The facts that the final score is measured on. A tiny graph may have none.
    pub fn test(&self) -> &[TripleSample] {
        &self.test
    }

    /// Which of `valid` and `test` had no file, and were held out of the training facts instead.
    pub fn drawn_splits(&self) -> &[&'static str] {
        &self.drawn
    }

    /// The facts of all splits.
    pub fn facts(&self) -> impl Iterator<Item = TripleSample> + '_ {
        self.train.iter().chain(&self.valid).chain(&self.test).copied()
    }

    /// How many test facts have an entity that no training fact has. They are ranked like any other.
    pub fn unseen_in_test(&self) -> usize {
        let mut seen = vec![false; self.labels.entities.len()];
        for fact in self.train.iter() {
            seen[fact.head as usize] = true;
            seen[fact.tail as usize] = true;
        }
        self.test
            .iter()
            .filter(|fact| !seen[fact.head as usize] || !seen[fact.tail as usize])
            .count()
    }
}
