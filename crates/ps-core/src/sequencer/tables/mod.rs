//! Tracks each table's schema, version and memory, as of the latest committed change.
//!
//! `life_cycle` drops, renames and alters tables. `snapshots` keeps named snapshots, and `views` freezes tables for
//! exports. `room` finds the memory for all of them, and `saving` tracks which checkpoints hold them.

mod life_cycle;
mod room;
mod saving;
mod snapshots;
mod views;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

pub use self::saving::UnsavedBytes;
use self::snapshots::Snapshot;
use self::views::Views;
use super::state::Config;
use crate::base::{
    Epoch, Error, MAX_EARLIER_EPOCHS, Place, Result, Step, TableName, Version, WorkerId,
};
use crate::format::{History, StateSnapshot, StoredTable, are_plausible, ensure};
use crate::memory::Memory;
use crate::optimizer::Rates;
use crate::protocol::TableStats;
use crate::shard::{Capabilities, Stamp, TableEdit, TableMutation, TableStep, ticks};
use crate::table::{Event, Table, TableCopy, TableId, TableSchema, TableSpec};
use crate::validate::{Catalog, EditOp, ValidatedRead};

#[derive(Debug)]
pub(crate) struct Tables {
    pub(crate) epoch: Epoch,
    shards: usize,
    limit: usize,
    capabilities: Capabilities,
    catalog: Catalog,
    pub(crate) memory: Arc<Memory>,
    live: BTreeMap<TableId, Entry>,
    next_id: usize,
    snapshots: BTreeMap<String, Snapshot>,
    pub(crate) views: Views,
}

#[derive(Clone, Debug)]
struct Entry {
    table: Arc<Table>,
    history: History,
}

impl Entry {
    /// The part of the table's memory that the sequencer counts. The shards count the rows.
    fn own_bytes(&self) -> u64 {
        self.table.fixed_bytes() + self.history.kept_bytes
    }

    fn to_stored(&self) -> StoredTable {
        // Each shard adds its divergence count when it runs the snapshot request.
        StoredTable {
            id: Some(self.table.id),
            schema: self.table.schema.clone(),
            history: self.history.clone(),
            diverged: 0,
            rows: 0,
        }
    }
}

impl Tables {
    pub(crate) fn new(config: &Config) -> Self {
        let (memory, catalog) = (
            Memory::with_disk_tier(config.limits.memory_bytes, config.spill_limit),
            Catalog::default(),
        );
        memory.count_tables(config.staging_bytes(), 0);
        Self {
            epoch: config.epoch,
            shards: config.shards,
            limit: config.limits.tables,
            capabilities: config.capabilities,
            views: Views::new(catalog.clone()),
            catalog,
            memory,
            live: BTreeMap::new(),
            next_id: 0,
            snapshots: BTreeMap::new(),
        }
    }

    pub(crate) fn catalog(&self) -> Catalog {
        self.catalog.clone()
    }

    /// Creates a table. If it already exists with the same schema, there is no mutation.
    pub(crate) fn create(&mut self, spec: TableSpec) -> Result<(Option<TableMutation>, Version)> {
        if let Ok(table) = self.catalog.get(spec.name()) {
            table.schema.check_same(&spec.schema)?;
            return Ok((None, self.version(&table)));
        }
        let table = self.propose(spec.schema)?;
        self.add(table.clone())?;
        let version = self.version(&table);
        Ok((Some(TableMutation::Create { table, initial: spec.initial }), version))
    }

    fn add(&mut self, table: Arc<Table>) -> Result<()> {
        self.add_entry(Entry { table, history: History::default() })?;
        self.next_id += 1;
        Ok(())
    }

    /// The table that `schema` would be if it were created next.
    pub(crate) fn propose(&self, schema: TableSchema) -> Result<Arc<Table>> {
        self.new_table(TableId(self.next_id), schema).map(Arc::new)
    }

    /// Admits a mutation that a log has decided, and that no limit may refuse: it was checked against row counts that may
    /// have lagged. A step has the recorded `clock`, if there is one.
    pub(crate) fn admit(
        &mut self,
        proposal: TableMutation,
        clock: Option<u64>,
        step: Step,
    ) -> Result<TableMutation> {
        match proposal {
            TableMutation::Step(TableStep { table, rates, terms, expire_through, .. }) => {
                let mut step = TableStep { terms, expire_through, ..self.step(table, rates) };
                self.time(&mut step, clock);
                Ok(TableMutation::Step(step))
            }
            TableMutation::Edit(edit) => Ok(self.edit(edit.table, edit.operation).0),
            TableMutation::Create { ref table, .. } => {
                self.without_limits(|this| this.add(table.clone())).map(|()| proposal)
            }
            TableMutation::Keep(table) => {
                Ok(self.without_limits(|this| this.keep(vec![table]))?.remove(0))
            }
            TableMutation::Manage(action, _) => {
                Ok(self.without_limits(|this| this.manage(action, step))?.0)
            }
        }
    }

    fn without_limits<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (bytes, tables) =
            (self.memory.set_limit(u64::MAX), mem::replace(&mut self.limit, usize::MAX));
        let result = work(self);
        self.memory.set_limit(bytes);
        self.limit = tables;
        result
    }

    fn new_table(&self, id: TableId, schema: TableSchema) -> Result<Table> {
        ensure(self.place().is_none_or(|place| place == schema.place), "tables of two places")?;
        let table = Table::new(id, schema, self.shards, self.memory.clone());
        self.capabilities.check(&table).map(|()| table)
    }

    fn add_entry(&mut self, entry: Entry) -> Result<()> {
        let is_new = self.catalog.get(&entry.table.name).is_err()
            && !self.live.contains_key(&entry.table.id);
        ensure(is_new, "one table twice")?;
        let _room = self.room_for_table(&entry.table, entry.history.kept_bytes)?;
        self.insert(entry);
        Ok(())
    }

    /// Makes a table live, replacing any table of the same id.
    fn insert(&mut self, entry: Entry) {
        self.catalog.insert(entry.table.clone());
        let (added, earlier) = (entry.own_bytes(), self.live.insert(entry.table.id, entry));
        self.memory.count_tables(added, earlier.map_or(0, |earlier| earlier.own_bytes()));
    }

    /// The part of a state snapshot that describes the tables and the named snapshots.
    pub(crate) fn to_stored(&self) -> StateSnapshot {
        let snapshots = self.snapshots.iter().map(|(name, snapshot)| snapshot.to_stored(name));
        StateSnapshot {
            epoch: self.epoch,
            tables: self.live.values().map(Entry::to_stored).collect(),
            next_table: self.next_id,
            snapshots: snapshots.collect(),
            ..StateSnapshot::default()
        }
    }

    /// The reverse of [`to_stored`](Self::to_stored).
    pub(crate) fn recover(&mut self, stored: &mut StateSnapshot) -> Result<()> {
        (self.epoch, self.next_id) = (stored.epoch, stored.next_table.max(stored.tables.len()));
        ensure(are_plausible(&[self.next_id as u64]), "so many tables")?;
        let mut unloaded = 0_u64;
        for (place, table @ StoredTable { rows, .. }) in stored.tables.drain(..).enumerate() {
            let (table, history) = self.recover_table(place, table)?;
            let row_bytes = table.row_bytes() + table.tiered_bytes(1, TableCopy::Live);
            unloaded = unloaded.saturating_add(rows.saturating_mul(row_bytes));
            self.add_entry(Entry { table: table.into(), history })?;
        }
        stored
            .snapshots
            .drain(..)
            .try_for_each(|snapshot| self.recover_snapshot(snapshot, unloaded))
    }

    fn recover_table(
        &self,
        place: usize,
        StoredTable { id, schema, history, diverged, .. }: StoredTable,
    ) -> Result<(Table, History)> {
        schema.check()?;
        let History { version, steps, restored, kept, kept_bytes, .. } = history;
        let mut named = history.earlier.iter().map(Version::count).chain(kept).chain([restored]);
        let has_order = named.all(|count| count <= version);
        ensure(has_order && are_plausible(&[version, steps, kept_bytes]), "such versions")?;
        let table = self.new_table(id.unwrap_or(TableId(place)), schema)?;
        ensure(table.id.0 < self.next_id, "such a number of a table")?;
        if let Some(shard) = table.shards().iter().next().filter(|_| !table.is_rows()) {
            table.count_diverged(shard, diverged);
        }
        Ok((table, history))
    }

    /// Starts `epoch`. Versions from the ending epoch stay valid up to each table's current version.
    pub(crate) fn begin_epoch(&mut self, epoch: Epoch) {
        for Entry { history: History { version, earlier, .. }, .. } in self.live.values_mut() {
            earlier.push(Version::in_epoch(self.epoch, *version));
            earlier.drain(..earlier.len().saturating_sub(MAX_EARLIER_EPOCHS));
        }
        self.epoch = epoch;
    }

    pub(crate) fn place(&self) -> Option<Place> {
        self.with_snapshots().next().map(|table| table.schema.place)
    }

    /// The live tables, in the order of their creation.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.live.values().map(|entry| &entry.table)
    }

    /// The live tables, and then the tables of each named snapshot.
    pub(crate) fn with_snapshots(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.all().chain(self.snapshots.values().flat_map(Snapshot::tables))
    }

    pub(crate) fn named(&self, name: &TableName) -> Result<Arc<Table>> {
        self.catalog.get(name)
    }

    pub(crate) fn get(&self, id: TableId) -> Option<&Arc<Table>> {
        self.live.get(&id).map(|entry| &entry.table)
    }

    /// Fails if `table` has been dropped or replaced since validation resolved it.
    pub(crate) fn check_current(&self, table: &Arc<Table>) -> Result<()> {
        if self.get(table.id).is_some_and(|current| Arc::ptr_eq(current, table)) {
            return Ok(());
        }
        self.catalog.get(&table.name)?;
        Err(Error::TableChanged { table: table.name.clone() })
    }

    fn history(&self, table: &Table) -> &History {
        &self.live[&table.id].history
    }

    fn history_mut(&mut self, table: &Table) -> &mut History {
        &mut self.live.get_mut(&table.id).expect("a live table").history
    }

    pub(crate) fn has_kept(&self, table: &Table) -> bool {
        table.frozen.is_none() && self.history(table).kept.is_some()
    }

    pub(crate) fn version(&self, table: &Table) -> Version {
        Version::in_epoch(self.epoch, self.history(table).version)
    }

    /// Fails unless the table has had `version`, at most `max_staleness` versions ago.
    pub(crate) fn check_version(
        &self,
        table: &Table,
        version: &Version,
        worker: &WorkerId,
        max_staleness: Option<u64>,
    ) -> Result<()> {
        let (name, worker) = (|| table.name.clone(), || worker.clone());
        let (current, limit) = (self.history(table).version, max_staleness.unwrap_or(u64::MAX));
        let mut earlier = self.history(table).earlier.iter();
        if version.epoch().is_some_and(|epoch| epoch != self.epoch)
            && !earlier.any(|end| end.epoch() == version.epoch() && end.count() >= version.count())
        {
            return Err(Error::ForeignVersion { table: name(), worker: worker() });
        }
        if version.epoch().is_some() && version.count() < self.history(table).restored {
            return Err(Error::TableChanged { table: name() });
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

    /// How many versions the table has advanced since `version`, which must have passed `check_version`.
    pub(crate) fn staleness(&self, table: &Table, version: &Version) -> u64 {
        self.history(table).version - version.count()
    }

    /// Whether the table has had an optimizer step or a restore since `version`. Ordinary edits do not count.
    pub(crate) fn has_stepped_since(&self, table: &Table, version: &Version) -> bool {
        self.history(table).stepped > version.count()
    }

    /// Admits an optimizer step. The caller adds its terms.
    pub(crate) fn step(&mut self, table: Arc<Table>, rates: Rates) -> TableStep {
        let history = self.history_mut(&table);
        history.version += 1;
        history.steps += 1;
        history.stepped = history.version;
        let (stamp, number) = (stamp(history), history.steps);
        TableStep { table, stamp, number, rates, terms: Vec::new(), expire_through: 0 }
    }

    /// Advances the clock of a step's table by the rows of its terms, or to the `recorded` time of a log record.
    pub(crate) fn time(&mut self, step: &mut TableStep, recorded: Option<u64>) {
        let rows = step.terms.iter().map(|term| term.gradient.row_count()).sum();
        let history = self.history_mut(&step.table);
        history.clock =
            recorded.unwrap_or_else(|| history.clock.saturating_add(ticks(&step.table, rows)));
        step.stamp = stamp(history);
    }

    pub(crate) fn edit(
        &mut self,
        table: Arc<Table>,
        operation: EditOp,
    ) -> (TableMutation, Version) {
        let history = self.history_mut(&table);
        if let EditOp::Trained { steps, .. } = operation {
            (history.version, history.steps) = (history.version + steps, history.steps + steps);
            history.stepped = history.version;
        } else {
            history.version += 1;
        }
        if let EditOp::SetState { steps, .. } = operation {
            history.steps = steps;
        }
        history.clock = history.clock.saturating_add(ticks(&table, operation.rows_written()));
        let edit = TableEdit { table, stamp: stamp(history), operation };
        if edit.replaces_all() {
            (history.steps, history.saved.live) = (0, None);
        }
        let version = self.version(&edit.table);
        (TableMutation::Edit(edit), version)
    }

    /// Admits new kept copies of distinct tables, if there is room for them all.
    pub(crate) fn keep(&mut self, tables: Vec<Arc<Table>>) -> Result<Vec<TableMutation>> {
        let _room = self.room_to_keep(&tables)?;
        for table in &tables {
            let bytes = table.copy_bytes();
            self.memory.count_tables(bytes, self.history(table).kept_bytes);
            let history = self.history_mut(table);
            (history.kept, history.kept_bytes) = (Some(history.version), bytes);
            history.saved.kept = None;
        }
        Ok(tables.into_iter().map(TableMutation::Keep).collect())
    }

    pub(crate) fn check_readable(&self, reads: &[ValidatedRead], worker: &WorkerId) -> Result<()> {
        reads.iter().try_for_each(|ValidatedRead { table, kept, at_least, .. }| {
            if *kept && !self.has_kept(table) {
                return Err(Error::NothingKept { table: table.name.clone() });
            }
            at_least.map_or(Ok(()), |count| {
                self.check_version(table, &Version::new(count), worker, None)
            })
        })
    }

    /// Stamps each read with the version that it will see, which includes everything committed so far. The reads must
    /// have passed `check_readable`.
    pub(crate) fn stamp(&self, reads: &mut [ValidatedRead]) {
        for read in reads {
            let history = self.history(&read.table);
            let count = history.kept.filter(|_| read.kept).unwrap_or(history.version);
            read.version = Some(Version::in_epoch(self.epoch, count));
        }
    }

    pub(crate) fn stats(&self) -> Vec<TableStats> {
        let stats = |table: &Arc<Table>| TableStats {
            name: table.name.clone(),
            layout: table.schema.layout.clone(),
            optimizer: table.optimizer,
            version: self.version(table),
            steps: self.history(table).steps,
            init: table.schema.init,
            origin: table.schema.origin.clone(),
            home: table.schema.home,
            rows: table.rows(),
            options: table.options(),
            diverged: table.diverged(),
            admitted: table.total(Event::Admitted),
            evicted: table.total(Event::Evicted),
            expired_early: table.total(Event::ExpiredEarly),
            memory_hits: table.total(Event::Used).saturating_sub(table.total(Event::ReadFromDisk)),
            disk_reads: table.total(Event::ReadFromDisk),
            disk_bytes: table.disk_bytes(),
            hit_rate: 1.0,
        };
        self.all().map(stats).map(TableStats::with_hit_rate).collect()
    }
}

fn stamp(history: &History) -> Stamp {
    Stamp { version: history.version, clock: history.clock }
}
