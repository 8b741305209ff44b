//! Compares the state snapshots of a group's servers, and builds from them those of a group of another size.

use crate::base::{Error, Place, Result};
use crate::format::{History, StateSnapshot, StoredLog, StoredSnapshot, StoredTable};
use crate::protocol::GroupKey;
use crate::table::TableSchema;

impl StateSnapshot {
    /// Whether this follower's snapshot shows the same moment as that of the `first` server of its group. A group of format
    /// version 1 has no log, so its steps must do.
    pub fn is_level_with(&self, first: &Self) -> bool {
        let Some(place) =
            self.place().filter(|place| Some(Place { index: 0, ..*place }) == first.place())
        else {
            return false;
        };
        let position = self.group.as_ref().map(|group| group.position).unwrap_or_default();
        let end = first.log_of(place.index).map(StoredLog::end).unwrap_or_default();
        position == end && (end.log_len > 0 || self.step == first.step)
    }

    /// Whether the server is one of a group that has a log.
    pub fn has_group_log(&self) -> bool {
        self.group.is_some()
    }

    /// The positions in the group's logs of this snapshot, if the server's `newest` snapshot says that the group may go back to
    /// that moment.
    pub fn common_moment(&self, newest: &Self) -> Option<Vec<u64>> {
        let (own, newest) = (self.group.as_ref()?, newest.group.as_ref()?);
        if own.place.follows() {
            return Some(vec![own.position.log_len])
                .filter(|own| newest.checkpoints.contains(&own[0]));
        }
        let ends: Vec<_> = own.logs.iter().map(|log| log.end().log_len).collect();
        let is_common = |number: usize| {
            newest.logs.iter().zip(&ends).all(|(log, end)| log.common.get(number) == Some(end))
        };
        (0..newest.logs.first()?.common.len()).any(is_common).then_some(ends)
    }

    /// Gives a server of a group another key, so that it takes no message from before.
    pub fn set_group_key(&mut self, key: GroupKey) {
        self.group.iter_mut().for_each(|group| group.key = key);
    }

    /// The state snapshot for the server at `place`, given the snapshots of the whole old `group` in server order.
    /// Tables, named snapshots, the job and the history of rounds carry over; workers do not.
    pub fn regroup(group: &[Self], place: Place) -> Result<Self> {
        place.check()?;
        let first = group.first().ok_or_else(|| Error::invalid("the list of servers is empty"))?;
        let found =
            first.place().ok_or_else(|| Error::invalid("the first server has no tables"))?;
        let count = group.len();
        let old = Place { index: 0, count, group: if count == 1 { 0 } else { found.group } };
        for (assumed, stored) in old.all().zip(group) {
            if let Some(actual) = stored.place().filter(|&actual| actual != assumed) {
                return Err(Error::WrongPlace { assumed, actual });
            }
        }
        if group.iter().any(Self::has_group_log)
            && !group[1..].iter().all(|stored| stored.is_level_with(first))
        {
            return Err(apart("are not of one moment"));
        }
        // In format version 1, a table whose creation failed on some server was never usable, so it is left out.
        let is_whole = |table: &&StoredTable| {
            group.iter().all(|stored| {
                stored.tables.iter().any(|part| part.schema.name == table.schema.name)
            })
        };
        let mut parts = group.iter().flat_map(|stored| &stored.tables);
        if parts.any(|table| table.history.version > 0 && !is_whole(&table)) {
            return Err(apart("have different tables"));
        }
        let old_tables = || group.iter().map(|stored| &stored.tables[..]);
        let tables = first.tables.iter().filter(is_whole);
        let tables = tables.map(|table| regroup_table(table, old_tables(), place));
        let snapshots =
            first.snapshots.iter().filter_map(|snapshot| regroup_snapshot(snapshot, group, place));
        let mut regrouped = Self {
            epoch: first.epoch,
            step: group.iter().map(|stored| stored.step).fold(first.step, Ord::max),
            tables: tables.collect::<Result<_>>()?,
            next_table: first.next_table,
            snapshots: snapshots.collect::<Result<_>>()?,
            job: first.job.clone().filter(|_| !place.follows()),
            rounds: if place.follows() { Vec::new() } else { first.rounds.clone() },
            ..Self::default()
        };
        let lists = regrouped.snapshots.iter_mut().map(|snapshot| &mut snapshot.tables);
        for tables in lists.chain([&mut regrouped.tables]) {
            let mut loads = vec![0; place.count];
            for table in tables {
                table.schema.choose_home(&mut loads);
            }
        }
        Ok(regrouped)
    }

    fn place(&self) -> Option<Place> {
        let frozen = self.snapshots.iter().flat_map(|snapshot| &snapshot.tables);
        let of_a_table = self.tables.iter().chain(frozen).next().map(|table| table.schema.place);
        self.group.as_ref().map(|group| group.place).or(of_a_table)
    }
}

/// Returns `None` for a named snapshot that some server lacks, since it could never be restored.
fn regroup_snapshot(
    first: &StoredSnapshot,
    group: &[StateSnapshot],
    place: Place,
) -> Option<Result<StoredSnapshot>> {
    let parts =
        group.iter().map(|stored| stored.snapshots.iter().find(|part| part.name == first.name));
    let parts: Vec<_> = parts.collect::<Option<_>>()?;
    let tables = first
        .tables
        .iter()
        .map(|table| regroup_table(table, parts.iter().map(|part| &part.tables[..]), place));
    let bytes = parts.iter().map(|part| part.bytes / place.count as u64).sum();
    let tables: Result<_> = tables.collect();
    Some(tables.map(|tables| StoredSnapshot { bytes, tables, ..first.clone() }))
}

/// Combines the counters of one table over the old group. `group` yields the tables of each server.
fn regroup_table<'a>(
    first: &StoredTable,
    group: impl Iterator<Item = &'a [StoredTable]>,
    place: Place,
) -> Result<StoredTable> {
    let (mut history, mut diverged) = (History::default(), 0_u64);
    let is_same = |StoredTable { schema, history, .. }: &&StoredTable| {
        schema.name == first.schema.name
            && schema.layout == first.schema.layout
            && schema.optimizer == first.schema.optimizer
            && schema.options == first.schema.options
            && (history.kept.is_some() == first.history.kept.is_some()
                || !schema.is_held_at(schema.place))
    };
    for tables in group {
        let part = tables.iter().find(is_same).ok_or_else(|| apart("have different tables"))?;
        // A follower hears nothing of the changes to a table of which it holds no part.
        if part.schema.place.follows() && !part.schema.is_held_at(part.schema.place) {
            continue;
        }
        history = History {
            version: history.version.max(part.history.version),
            steps: history.steps.max(part.history.steps),
            stepped: history.stepped.max(part.history.stepped),
            restored: history.restored.max(part.history.restored),
            kept: history.kept.max(part.history.kept),
            kept_bytes: history.kept_bytes + part.history.kept_bytes / place.count as u64,
            clock: history.clock.max(part.history.clock),
            ..History::default()
        };
        diverged = diverged.saturating_add(part.diverged);
    }
    let diverged = if place.follows() { 0 } else { diverged };
    let schema = TableSchema { place, ..first.schema.clone() };
    Ok(StoredTable { id: first.id, schema, history, diverged, rows: 0 })
}

fn apart(how: &str) -> Error {
    Error::invalid(format!(
        "the checkpoints {how}; name the servers' folders, after `paramserve rewind` if one has lost changes"
    ))
}
