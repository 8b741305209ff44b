//! The version of each table, as of the latest admitted change.

use std::sync::Arc;

use super::Config;
use crate::engine::catalog::Catalog;
use crate::engine::change::Change;
use crate::engine::image::{History, TableImage, are_plausible, ensure};
use crate::engine::memory::{Memory, Reservation};
use crate::engine::{Abilities, Fetch, Operation, Table, TableEdit, TableId, TableStep};
use crate::limits::{MAX_EARLIER_EPOCHS, at_most};
use crate::table::TableForm;
use crate::{
    Epoch, Error, Layout, Optimizer, Place, Rates, Result, TableSpec, TableStats, Version, WorkerId,
};

#[derive(Debug)]
pub(super) struct Tables {
    pub(super) epoch: Epoch,
    shards: usize,
    limit: usize,
    abilities: Abilities,
    catalog: Catalog,
    pub(super) memory: Arc<Memory>,
    /// Both are indexed by [`TableId`].
    tables: Vec<Arc<Table>>,
    histories: Vec<History>,
}

impl Tables {
    pub(super) fn new(config: &Config) -> Self {
        let memory = Memory::new(config.limits.memory_bytes);
        memory.count_tables(config.staging_bytes(), 0);
        Self {
            epoch: config.epoch,
            shards: config.shards,
            limit: config.limits.tables,
            abilities: config.abilities,
            catalog: Catalog::default(),
            memory,
            tables: Vec::new(),
            histories: Vec::new(),
        }
    }

    pub(super) fn catalog(&self) -> Catalog {
        self.catalog.clone()
    }

    /// Creates a table, or attaches to it without a change.
    pub(super) fn create(&mut self, spec: TableSpec) -> Result<(Option<Change>, Version)> {
        if let Ok(table) = self.catalog.get(spec.name()) {
            let kind = |optimizer: Option<Optimizer>| optimizer.as_ref().map(Optimizer::name);
            let (existing, requested) = (
                (table.form.layout.clone(), kind(table.optimizer)),
                (spec.layout(), kind(spec.form.optimizer)),
            );
            if existing != requested {
                let [existing, requested] = [existing, requested].map(describe);
                return Err(Error::TableConflict { table: spec.form.name, existing, requested });
            }
            return Ok((None, self.version(&table)));
        }
        let table = self.add(spec.form, History::default())?;
        let version = self.version(&table);
        Ok((Some(Change::Create { table, initial: spec.initial }), version))
    }

    pub(super) fn add(&mut self, form: TableForm, history: History) -> Result<Arc<Table>> {
        ensure(self.catalog.get(&form.name).is_err(), "one table twice")?;
        ensure(self.place().is_none_or(|place| place == form.place), "tables of two places")?;
        at_most("tables", self.tables.len() + 1, self.limit)?;
        let table = Arc::new(Table::new(
            TableId(self.tables.len()),
            form,
            self.shards,
            self.memory.clone(),
        ));
        self.abilities.check(&table)?;
        self.reserve(table.fixed_bytes() + history.kept_bytes)?.commit();
        self.tables.push(table.clone());
        self.histories.push(history);
        self.catalog.insert(table.clone());
        Ok(table)
    }

    pub(super) fn image(&self) -> Vec<TableImage> {
        let image = |(table, history): (&Arc<Table>, &History)| TableImage {
            form: table.form.clone(),
            history: history.clone(),
            // Each shard adds its own once it has come this far.
            diverged: 0,
        };
        self.tables.iter().zip(&self.histories).map(image).collect()
    }

    pub(super) fn restore(
        &mut self,
        TableImage { form, history, diverged }: TableImage,
    ) -> Result<()> {
        form.check()?;
        let mut named = history.earlier.iter().map(Version::count).chain(history.kept);
        let has_order = named.all(|count| count <= history.version);
        ensure(
            has_order && are_plausible(&[history.version, history.steps, history.kept_bytes]),
            "such versions",
        )?;
        let table = self.add(form, history)?;
        if let Some(shard) = table.shards().iter().next().filter(|_| !table.is_rows()) {
            table.count_diverged(shard, diverged);
        }
        Ok(())
    }

    /// Versions of the epoch that ends stay valid as far as it has come.
    pub(super) fn begin_epoch(&mut self, epoch: Epoch) {
        for History { version, earlier, .. } in &mut self.histories {
            earlier.push(Version::in_epoch(self.epoch, *version));
            earlier.drain(..earlier.len().saturating_sub(MAX_EARLIER_EPOCHS));
        }
        self.epoch = epoch;
    }

    pub(super) fn place(&self) -> Option<Place> {
        self.tables.first().map(|table| table.form.place)
    }

    /// In the order of their creation.
    pub(super) fn all(&self) -> &[Arc<Table>] {
        &self.tables
    }

    pub(super) fn has_kept(&self, table: &Table) -> bool {
        self.histories[table.id.0].kept.is_some()
    }

    pub(super) fn version(&self, table: &Table) -> Version {
        Version::in_epoch(self.epoch, self.histories[table.id.0].version)
    }

    pub(super) fn reserve(&self, bytes: u64) -> Result<Reservation> {
        self.memory.reserve_tables(bytes)
    }

    /// Fails unless the table has had `version`, at most `max_staleness` versions ago.
    pub(super) fn check_version(
        &self,
        table: &Table,
        version: &Version,
        worker: &WorkerId,
        max_staleness: Option<u64>,
    ) -> Result<()> {
        let (name, worker) = (|| table.name.clone(), || worker.clone());
        let (current, limit) =
            (self.histories[table.id.0].version, max_staleness.unwrap_or(u64::MAX));
        let mut earlier = self.histories[table.id.0].earlier.iter();
        if version.epoch().is_some_and(|epoch| epoch != self.epoch)
            && !earlier.any(|end| end.epoch() == version.epoch() && end.count() >= version.count())
        {
            return Err(Error::ForeignVersion { table: name(), worker: worker() });
        }
        match current.checked_sub(version.count()) {
            None => Err(Error::FutureVersion {
                table: name(),
                worker: worker(),
                version: version.clone(),
                current,
            }),
            Some(staleness) if staleness > limit => {
                Err(Error::TooStale { table: name(), worker: worker(), staleness, limit })
            }
            Some(_) => Ok(()),
        }
    }

    /// By how many versions the table has moved on since `version`, which has been checked.
    pub(super) fn staleness(&self, table: &Table, version: &Version) -> u64 {
        self.histories[table.id.0].version - version.count()
    }

    /// Whether more than edits has happened to the table since `version`.
    pub(super) fn has_stepped_since(&self, table: &Table, version: &Version) -> bool {
        self.histories[table.id.0].stepped > version.count()
    }

    /// Admits a step, which has no terms yet.
    pub(super) fn step(&mut self, table: Arc<Table>, rates: Rates) -> TableStep {
        let history = &mut self.histories[table.id.0];
        history.version += 1;
        history.steps += 1;
        history.stepped = history.version;
        TableStep {
            table,
            version: history.version,
            number: history.steps,
            rates,
            terms: Vec::new(),
        }
    }

    pub(super) fn edit(&mut self, table: Arc<Table>, operation: Operation) -> (Change, Version) {
        let history = &mut self.histories[table.id.0];
        if let Operation::Trained { steps, .. } = operation {
            (history.version, history.steps) = (history.version + steps, history.steps + steps);
            history.stepped = history.version;
        } else {
            history.version += 1;
        }
        let edit = TableEdit { table, version: history.version, operation };
        if edit.replaces_all() {
            history.steps = 0;
        }
        (Change::Edit(edit), Version::in_epoch(self.epoch, history.version))
    }

    /// Admits new kept copies of distinct tables, if there is room for them all.
    pub(super) fn keep(&mut self, tables: Vec<Arc<Table>>) -> Result<Vec<Change>> {
        let sizes: Vec<u64> = tables.iter().map(|table| table.copy_bytes()).collect();
        let before: u64 = tables.iter().map(|table| self.histories[table.id.0].kept_bytes).sum();
        let after: u64 = sizes.iter().sum();
        self.memory.reserve_copies(after.saturating_sub(before))?.commit();
        self.memory.count_tables(0, before.saturating_sub(after));
        for (table, bytes) in tables.iter().zip(sizes) {
            let history = &mut self.histories[table.id.0];
            (history.kept, history.kept_bytes) = (Some(history.version), bytes);
        }
        Ok(tables.into_iter().map(Change::Keep).collect())
    }

    pub(super) fn check_readable(&self, fetches: &[Fetch]) -> Result<()> {
        match fetches.iter().find(|fetch| fetch.kept && !self.has_kept(&fetch.table)) {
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
        let stats = |table: &Arc<Table>| TableStats {
            name: table.name.clone(),
            layout: table.form.layout.clone(),
            optimizer: table.optimizer,
            version: self.version(table),
            rows: table.rows(),
            expiry: table.expiry(),
            diverged: table.diverged(),
        };
        self.tables.iter().map(stats).collect()
    }
}

fn describe((layout, optimizer): (Layout, Option<&str>)) -> String {
    optimizer.map_or_else(|| layout.to_string(), |optimizer| format!("{layout} with {optimizer}"))
}
