//! Reads graphs and test triples from files, in the formats that datasets are published in.
//!
//! `formats` opens a file, `layout` finds its triples, and `facts` sorts them by split and truth. This module builds the
//! graph. `nodes` adds display names and types, and `held_out` reads test triples for a trained model.

mod facts;
mod formats;
mod held_out;
mod layout;
mod nodes;

use std::path::Path;

use self::facts::{Facts, Numbering};
pub use self::formats::{Columns, FalseIf, FloatIds, IdSpaces, ReadOptions};
pub(crate) use self::formats::{HeaderWords, Row, SplitFiles, open_table, parts_of};
pub use self::held_out::HeldOut;
use self::layout::Findings;
pub(crate) use self::layout::{Statement, each_statement};
use self::nodes::read_nodes;
use crate::base::{Result, TripleSample};
use crate::graph::{Graph, Names, Split, find_relation, odd_names};

impl Graph {
    /// Reads a folder of `train`, `valid` and `test` files, or one file, in any of the usual formats.
    ///
    /// A split that the data does not give is held out of the training triples at random, by `seed`. A triple stays in
    /// the same split as its inverse or duplicate, and every entity and relation keeps a training triple.
    pub fn read(path: impl AsRef<Path>, seed: u64) -> Result<Self> {
        Self::read_with(path, &ReadOptions::default(), seed)
    }

    /// Like [`read`](Self::read), with `options`.
    pub fn read_with(path: impl AsRef<Path>, options: &ReadOptions, seed: u64) -> Result<Self> {
        Ok(Self::read_given(path.as_ref(), options)?.draw_splits(true, None, seed))
    }

    /// Like [`read_with`](Self::read_with), for going on from a model that was trained on `earlier`. No training triple
    /// of `earlier` is held out, and its held-out triples keep their splits unless the data gives others.
    pub fn read_after(
        path: impl AsRef<Path>,
        options: &ReadOptions,
        earlier: &Self,
        seed: u64,
    ) -> Result<Self> {
        Ok(Self::read_given(path.as_ref(), options)?.draw_splits(true, Some(earlier), seed))
    }

    /// Reads the graph with only the splits that the data gives.
    fn read_given(path: &Path, options: &ReadOptions) -> Result<Self> {
        options.check()?;
        let files = SplitFiles::find(path)?;
        if !files.iter().any(|files| files.split == Split::Train && !files.is_false) {
            return Err(SplitFiles::missing(path, Split::Train));
        }
        let mut names = Names::default();
        (names.is_verbatim, names.shares_ids) =
            (options.is_verbatim, options.id_spaces == Some(IdSpaces::Shared));
        let Facts {
            true_triples: [train, valid, test],
            false_triples,
            mut reading,
            descriptions,
            ..
        } = Facts::read(path, &files, options, &mut names)?;
        for of_file in descriptions {
            of_file.apply_to(&mut names);
        }
        reading.warnings.extend(SplitFiles::unread(path, &files));
        reading.warnings.extend(names.qualified.as_ref().map(|id| {
            format!(
                "an id that comes with several types stands for one entity of each, named like {id:?} but for the first; \
                 if it is one entity, say --id-spaces shared"
            )
        }));
        if let Some(nodes) = &options.nodes {
            reading.warnings.extend(read_nodes(nodes, options, &mut names)?);
        }
        let mut graph = Self {
            train: train.into(),
            valid,
            test,
            false_triples,
            reading,
            ..Self::empty(names.into_labels())
        };
        graph.drop_what_is_only_false();
        graph.reading.warnings.extend(odd_names(&graph.labels));
        graph.targets = options
            .targets
            .iter()
            .map(|name| find_relation(&graph.labels, name))
            .collect::<Result<_>>()?;
        graph.targets.sort_unstable();
        graph.targets.dedup();
        Ok(graph)
    }
}

impl Numbering for Names {
    type Triple = TripleSample;

    fn number(&mut self, statement: &Statement<'_>) -> Result<TripleSample, String> {
        self.checked_triple(statement.names, statement.details)
    }

    fn warnings(found: &Findings, triples: &[TripleSample]) -> Vec<String> {
        found.guesses.warnings(triples).collect()
    }

    fn may_merge_ids(&self) -> bool {
        true
    }
}
