//! The version of each table, as of the latest admitted change.

use std::sync::Arc;

use super::Config;
use crate::engine::catalog::Catalog;
use crate::engine::order::Change;
use crate::engine::{Fetch, Table, TableId};
use crate::limits::at_most;
use crate::table::Contents;
use crate::{Epoch, Error, Result, TableSpec, TableStats, Version, WorkerId};

#[derive(Debug)]
pub(super) struct Tables {
    epoch: Epoch,
    shards: usize,
    limit: usize,
    catalog: Catalog,
    /// Indexed by [`TableId`].
    histories: Vec<History>,
}

#[derive(Debug)]
struct History {
    table: Arc<Table>,
    version: u64,
    /// The optimizer steps behind the current state.
    steps: u64,
    /// The version of the kept copy.
    kept: Option<u64>,
}

impl Tables {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            epoch: config.epoch,
            shards: config.shards,
            limit: config.limits.tables,
            catalog: Catalog::default(),
            histories: Vec::new(),
        }
    }

    pub(super) fn catalog(&self) -> Catalog {
        self.catalog.clone()
    }

    /// Creates a table, or attaches to it without a change.
    pub(super) fn create(&mut self, spec: TableSpec) -> Result<(Option<Change>, Version)> {
        if let Ok(table) = self.catalog.get(&spec.name) {
            let existing = format!("{} with {}", table.layout, table.optimizer.name());
            let requested = format!("{} with {}", spec.layout(), spec.optimizer.name());
            if existing != requested {
                return Err(Error::TableConflict { table: spec.name, existing, requested });
            }
            return Ok((None, self.version(&table)));
        }
        at_most("tables", self.histories.len() + 1, self.limit)?;
        let table = Arc::new(Table::new(TableId(self.histories.len()), &spec, self.shards));
        self.histories.push(History { table: table.clone(), version: 0, steps: 0, kept: None });
        self.catalog.insert(table.clone());
        let initial = match spec.contents {
            Contents::Dense(initial) => Some(initial),
            Contents::Rows { .. } => None,
        };
        let version = self.version(&table);
        Ok((Some(Change::Create { table, initial }), version))
    }

    pub(super) fn version(&self, table: &Table) -> Version {
        Version::in_epoch(self.epoch, self.histories[table.id.0].version)
    }

    /// By how many versions the table has moved on since `version`, which must be one that it had.
    pub(super) fn staleness(
        &self,
        table: &Table,
        version: Version,
        worker: &WorkerId,
    ) -> Result<u64> {
        if version.epoch().is_some_and(|epoch| epoch != self.epoch) {
            return Err(Error::ForeignVersion {
                table: table.name.clone(),
                worker: worker.clone(),
            });
        }
        let current = self.histories[table.id.0].version;
        current.checked_sub(version.count()).ok_or_else(|| Error::FutureVersion {
            table: table.name.clone(),
            worker: worker.clone(),
            version,
            current,
        })
    }

    /// Admits a step, and returns its number for the optimizer.
    pub(super) fn step(&mut self, table: &Table) -> u64 {
        let history = &mut self.histories[table.id.0];
        history.version += 1;
        history.steps += 1;
        history.steps
    }

    pub(super) fn keep(&mut self, table: Arc<Table>) -> Change {
        let history = &mut self.histories[table.id.0];
        history.kept = Some(history.version);
        Change::Keep(table)
    }

    pub(super) fn clear(&mut self, table: Arc<Table>) -> Change {
        let history = &mut self.histories[table.id.0];
        history.version += 1;
        history.steps = 0;
        Change::Clear(table)
    }

    pub(super) fn check_readable(&self, fetches: &[Fetch]) -> Result<()> {
        match fetches
            .iter()
            .find(|fetch| fetch.kept && self.histories[fetch.table.id.0].kept.is_none())
        {
            Some(fetch) => Err(Error::NothingKept { table: fetch.table.name.clone() }),
            None => Ok(()),
        }
    }

    /// Gives readable fetches their place in history: after everything admitted so far.
    pub(super) fn stamp(&self, fetches: &mut [Fetch]) {
        for fetch in fetches {
            let history = &self.histories[fetch.table.id.0];
            let count = history.kept.filter(|_| fetch.kept).unwrap_or(history.version);
            fetch.version = Some(Version::in_epoch(self.epoch, count));
        }
    }

    pub(super) fn stats(&self) -> Vec<TableStats> {
        let describe = |History { table, .. }: &History| TableStats {
            name: table.name.clone(),
            layout: table.layout.clone(),
            optimizer: table.optimizer.name(),
            version: self.version(table),
            rows: table.rows(),
            diverged: table.diverged(),
        };
        self.histories.iter().map(describe).collect()
    }
}
