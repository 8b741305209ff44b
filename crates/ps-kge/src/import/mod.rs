//! Reads graphs and test triples from files, in the formats that datasets are published in.
//!
//! `formats` opens a file, and `layout` finds its triples. This module numbers them and builds the graph. `nodes` adds
//! display names and types, and `held_out` reads test triples for a trained model.

mod formats;
mod held_out;
mod layout;
mod nodes;

use std::path::{Path, PathBuf};

use foldhash::HashSet;

pub use self::formats::{Columns, ReadOptions};
pub(crate) use self::formats::{HeaderWords, Row, SplitFiles, open_table};
pub use self::held_out::HeldOut;
pub(crate) use self::layout::each_statement;
use self::nodes::read_nodes;
use crate::base::{Error, Result, TripleSample};
use crate::graph::{Graph, Names, Reading, find_relation};

impl Graph {
    /// Reads a folder of `train`, `valid` and `test` files, or one file, in any of the usual formats.
    ///
    /// A split that has no file is held out of the training triples at random, by `seed`. A triple stays in the same
    /// split as its inverse or duplicate, and every entity and relation keeps a training triple.
    pub fn read(path: impl AsRef<Path>, seed: u64) -> Result<Self> {
        Self::read_with(path, &ReadOptions::default(), seed)
    }

    /// Like [`read`](Self::read), with `options`.
    pub fn read_with(path: impl AsRef<Path>, options: &ReadOptions, seed: u64) -> Result<Self> {
        let (path, mut names, mut reading) = (path.as_ref(), Names::default(), Reading::default());
        let files = SplitFiles::find(path)?;
        let no_train = || {
            Error::file(
                path,
                "found no train.txt or the like; give a folder that has one, or a single file",
            )
        };
        let train = reading.read(&files.train.ok_or_else(no_train)?, options, &mut names)?;
        let mut read = |file: Option<PathBuf>| {
            file.map(|file| reading.read(&file, options, &mut names)).transpose()
        };
        let given = [read(files.valid)?, read(files.test)?];
        reading.warnings.extend(names.qualified.take().map(|id| {
            format!("an id that comes with several types stands for one entity of each, named like {id:?} but for the first")
        }));
        if let Some(nodes) = &options.nodes
            && let count @ 1.. = read_nodes(nodes, &mut names)?
        {
            reading
                .warnings
                .push(format!("{}: it lacks {count} of the graph's entities", nodes.display()));
        }
        let labels = names.into_labels();
        let mut targets: Vec<_> = options
            .targets
            .iter()
            .map(|name| find_relation(&labels, name))
            .collect::<Result<_>>()?;
        targets.sort_unstable();
        targets.dedup();
        Ok(Self { targets, reading, ..Self::empty(labels) }.with_splits(train, given, true, seed))
    }
}

impl Reading {
    /// Reads the distinct triples of a file, in the order of their first appearance, and adds the file's report.
    fn read(
        &mut self,
        path: &Path,
        options: &ReadOptions,
        names: &mut Names,
    ) -> Result<Vec<TripleSample>> {
        let (mut triples, mut distinct, mut sample, mut count) =
            (Vec::new(), HashSet::default(), Vec::new(), 0);
        let (mut report, guesses) = each_statement(path, options, &mut |statement| {
            let triple = names.checked_triple(statement.names, statement.details)?;
            sample.extend((count < 3).then(|| statement.names.map(String::from)));
            triples.extend(distinct.insert(triple).then_some(triple));
            count += 1;
            Ok(())
        })?;
        (report.triples, report.duplicates, report.sample) =
            (triples.len(), count - triples.len(), sample);
        let warnings = guesses.warnings(&report.sample, &triples);
        self.warnings.extend(warnings.map(|warning| format!("{}: {warning}", path.display())));
        self.files.push(report);
        Ok(triples)
    }
}
