//! Keeps named snapshots: all tables frozen at one moment, to which the server can roll back.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use super::life_cycle::Plan;
use super::{Entry, Tables};
use crate::base::{Error, MAX_SNAPSHOTS, Result, Step, at_most};
use crate::format::{History, Saved, StoredSnapshot, are_plausible, ensure};
use crate::memory::{Memory, Reservation};
use crate::protocol::SnapshotStats;
use crate::shard::Replacement;
use crate::table::{Table, TableCopy};

#[derive(Debug)]
pub(super) struct Snapshot {
    number: u64,
    step: Step,
    pub(super) entries: Vec<Entry>,
    /// The snapshot's full size. It shares memory with the live tables, but is counted as if all of them had changed.
    bytes: u64,
    memory: Counted,
}

/// The bytes of a snapshot that are in memory: all or none.
#[derive(Debug)]
struct Counted {
    bytes: u64,
    _reservation: Reservation,
}

impl Counted {
    fn new(memory: &Arc<Memory>, bytes: u64, is_on_disk: bool) -> Self {
        let bytes = if is_on_disk { 0 } else { bytes };
        Self { bytes, _reservation: memory.count_copies(bytes) }
    }
}

impl Snapshot {
    pub(super) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.entries.iter().map(|entry| &entry.table)
    }

    pub(super) fn to_stored(&self, name: &str) -> StoredSnapshot {
        let &Self { number, step, bytes, .. } = self;
        let tables = self.entries.iter().map(Entry::to_stored).collect();
        StoredSnapshot { name: name.into(), number, step, bytes, tables }
    }

    fn removals(self) -> impl Iterator<Item = Replacement> {
        self.entries.into_iter().map(|entry| Replacement::Remove(entry.table))
    }
}

impl Entry {
    /// A snapshot keeps only the version, the step count and the clock of a table's history.
    fn frozen(table: Arc<Table>, &History { version, steps, clock, .. }: &History) -> Self {
        Self { table, history: History { version, steps, clock, ..History::default() } }
    }
}

impl Tables {
    pub(crate) fn snapshot_stats(&self) -> Vec<SnapshotStats> {
        let stats = |(name, snapshot): (&String, &Snapshot)| SnapshotStats {
            name: name.clone(),
            step: snapshot.step,
            bytes: snapshot.bytes,
        };
        self.snapshots.iter().map(stats).collect()
    }

    /// The memory for the snapshot `name`, its size, and whether it goes to disk.
    pub(super) fn room_for_snapshot(&mut self, name: &str) -> Result<(Reservation, u64, bool)> {
        let replaced = self.snapshots.get(name).map(|earlier| earlier.memory.bytes);
        let count = self.snapshots.len() + usize::from(replaced.is_none());
        at_most("snapshots", count, MAX_SNAPSHOTS)?;
        let bytes = self.all().map(|table| table.whole_bytes()).sum();
        let is_on_disk = self.freezes_to_disk(bytes);
        let counted_bytes = if is_on_disk { 0 } else { bytes };
        Ok((
            self.reserve_copies(counted_bytes.saturating_sub(replaced.unwrap_or(0)))?,
            bytes,
            is_on_disk,
        ))
    }

    pub(super) fn take_snapshot(&mut self, name: &str, step: Step) -> Result<Vec<Replacement>> {
        let (_, bytes, is_on_disk) = self.room_for_snapshot(name)?;
        let mut replacements: Vec<_> =
            self.snapshots.remove(name).into_iter().flat_map(Snapshot::removals).collect();
        let taken: BTreeSet<_> = self.snapshots.values().map(|other| other.number).collect();
        let number =
            (0..=u64::MAX).find(|number| !taken.contains(number)).expect("there are few snapshots");
        let (label, mut entries) = (Arc::<str>::from(name), Vec::new());
        for Entry { table: live, history } in self.live.values() {
            let frozen = Arc::new(live.frozen_copy(
                Some((number, label.clone())),
                history.version,
                is_on_disk,
            ));
            replacements.push(Replacement::Freeze { live: live.clone(), frozen: frozen.clone() });
            entries.push(Entry::frozen(frozen, history));
        }
        let memory = Counted::new(&self.memory, bytes, is_on_disk);
        let snapshot = Snapshot { number, step, entries, bytes, memory };
        self.snapshots.insert(name.into(), snapshot);
        Ok(replacements)
    }

    pub(super) fn room_to_restore(&mut self, name: &str) -> Result<Reservation> {
        let snapshot = self.snapshots.get(name).ok_or_else(|| unknown(name))?;
        let values = |table: &Arc<Table>| table.tiered_bytes(table.rows(), TableCopy::Live);
        let freed: u64 = self.all().map(values).sum();
        self.memory
            .check_values(snapshot.tables().map(values).sum::<u64>().saturating_sub(freed))?;
        self.reserve_copies(live_bytes(snapshot.tables()).saturating_sub(live_bytes(self.all())))
    }

    /// Rolls the tables back to a named snapshot. Versions keep rising, so that no earlier version can be mistaken for
    /// the restored weights.
    pub(super) fn restore(&mut self, name: &str) -> Result<Plan> {
        let (room, entries) = (self.room_to_restore(name)?, self.snapshots[name].entries.clone());
        let (mut replacements, mut histories) = (Vec::new(), HashMap::new());
        for entry in mem::take(&mut self.live).into_values() {
            self.memory.count_tables(0, entry.own_bytes());
            histories.insert(entry.table.name.clone(), entry.history);
            replacements.push(Replacement::Remove(entry.table));
        }
        for Entry { table: frozen, history: then } in entries {
            let now = histories.remove(&frozen.name).unwrap_or_default();
            let version = now.version.max(then.version) + 1;
            let live = Arc::new(frozen.successor(frozen.schema.clone()));
            live.inherit_rows(frozen.rows());
            let history = History {
                version,
                stepped: version,
                restored: version,
                earlier: now.earlier,
                saved: Saved::default(),
                ..then
            };
            self.insert(Entry { table: live.clone(), history });
            replacements.push(Replacement::Thaw { frozen, live, version });
        }
        for later in histories.keys() {
            self.catalog.remove(later);
        }
        Ok((replacements, room))
    }

    pub(super) fn drop_snapshot(&mut self, name: &str) -> Result<Vec<Replacement>> {
        Ok(self.snapshots.remove(name).ok_or_else(|| unknown(name))?.removals().collect())
    }

    /// The rows of the live tables, which are not loaded yet, will take `unloaded_bytes`.
    pub(super) fn recover_snapshot(
        &mut self,
        StoredSnapshot { name, number, step, bytes, tables }: StoredSnapshot,
        unloaded_bytes: u64,
    ) -> Result<()> {
        let is_new = !self.snapshots.contains_key(&name)
            && self.snapshots.values().all(|other| other.number != number);
        let is_plausible = number < MAX_SNAPSHOTS as u64 && are_plausible(&[bytes]);
        ensure(is_new && is_plausible, "such a snapshot")?;
        let (label, mut entries) = (Arc::<str>::from(name.as_str()), Vec::new());
        let is_on_disk = self.freezes_to_disk(bytes.saturating_add(unloaded_bytes));
        let (mut ids, mut names) = (BTreeSet::new(), BTreeSet::new());
        for (place, table) in tables.into_iter().enumerate() {
            let (table, history) = self.recover_table(place, table)?;
            ensure(ids.insert(table.id) && names.insert(table.name.clone()), "one table twice")?;
            let frozen =
                table.into_frozen(Some((number, label.clone())), history.version, is_on_disk);
            let mut entry = Entry::frozen(frozen.into(), &history);
            entry.history.saved = history.saved;
            entries.push(entry);
        }
        drop(self.reserve(if is_on_disk { 0 } else { bytes })?);
        let memory = Counted::new(&self.memory, bytes, is_on_disk);
        let snapshot = Snapshot { number, step, entries, bytes, memory };
        self.snapshots.insert(name, snapshot);
        Ok(())
    }
}

fn live_bytes<'a>(tables: impl Iterator<Item = &'a Arc<Table>>) -> u64 {
    tables.map(|table| table.live_bytes(table.rows())).sum()
}

fn unknown(name: &str) -> Error {
    Error::UnknownSnapshot { name: name.into() }
}
