//! Keeps views: tables that are frozen while one client scans them, so that an export shows one moment.
//!
//! A view is not part of the server's history, and a reader may open one, so a view must never block training. It gives
//! up its memory reservation when training needs the memory, and a view without a reservation ends at the next change
//! of a table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Tables;
use crate::base::{MAX_VIEW_PAUSE, MAX_VIEWS, Result, at_most};
use crate::memory::{Memory, Reservation};
use crate::shard::Replacement;
use crate::table::{TABLE_BYTES, Table};
use crate::validate::Catalog;

#[derive(Debug)]
pub(crate) struct Views {
    catalog: Catalog,
    open: BTreeMap<u64, View>,
}

#[derive(Debug)]
struct View {
    expiry: Duration,
    /// Memory for the copy-on-write copies that pushes cause while the view shares the live tables' memory.
    room: Option<Reservation>,
    _descriptions: Reservation,
}

impl Tables {
    /// Freezes `tables`, replacing any earlier view of this number.
    pub(crate) fn open_view(
        &mut self,
        view: u64,
        tables: &[Arc<Table>],
        now: Duration,
    ) -> Result<Vec<Replacement>> {
        self.views.close(view);
        at_most("exports in progress", self.views.open.len() + 1, MAX_VIEWS)?;
        let descriptions = self.memory.reserve_request(tables.len() as u64 * TABLE_BYTES / 4)?;
        let bytes = tables.iter().map(|table| table.whole_bytes()).sum();
        let is_on_disk = self.freezes_to_disk(bytes);
        let room = self.memory.reserve_copies(if is_on_disk { 0 } else { bytes }).ok();
        let (mut frozen_tables, mut freezes) = (Vec::new(), Vec::new());
        for live in tables {
            let frozen = Arc::new(live.frozen_copy(None, self.history(live).version, is_on_disk));
            frozen_tables.push(frozen.clone());
            freezes.push(Replacement::Freeze { live: live.clone(), frozen });
        }
        self.catalog.open_view(view, frozen_tables.into_iter());
        let open = View { expiry: now + MAX_VIEW_PAUSE, room, _descriptions: descriptions };
        self.views.open.insert(view, open);
        Ok(freezes)
    }
}

impl Views {
    pub(super) fn new(catalog: Catalog) -> Self {
        Self { catalog, open: BTreeMap::new() }
    }

    /// Postpones the expiry of `view`, which is still being read. Returns whether it is open.
    pub(crate) fn renew(&mut self, view: u64, now: Duration) -> bool {
        self.open.get_mut(&view).map(|open| open.expiry = now + MAX_VIEW_PAUSE).is_some()
    }

    pub(crate) fn close(&mut self, view: u64) {
        self.close_if(|number, _| number == view);
    }

    pub(crate) fn next_expiry(&self) -> Option<Duration> {
        self.open.values().map(|view| view.expiry).min()
    }

    pub(crate) fn expire(&mut self, now: Duration) {
        self.close_if(|_, view| view.expiry <= now);
    }

    /// Call this before a table changes. Requests do not wait for memory that a view has reserved, so they may have
    /// overdrawn the limit.
    pub(crate) fn close_those_without_room(&mut self, memory: &Memory) {
        self.close_if(|_, view| view.room.is_none() || memory.is_overdrawn());
    }

    /// Releases every view's reservation. The views stay open until the next change of a table.
    pub(super) fn give_up_room(&mut self) {
        self.open.values_mut().for_each(|view| view.room = None);
    }

    fn close_if(&mut self, ends: impl Fn(u64, &View) -> bool) {
        for (view, _) in self.open.extract_if(.., |&number, view| ends(number, view)) {
            self.catalog.close_view(view);
        }
    }
}
