//! Removes old checkpoints, and the part of the journal that only they need.

use ps_core::Result;

use super::checkpoint::Manifest;
use super::disk::OLD;
use super::{Folder, journal};

impl Folder {
    /// Removes the checkpoints beyond the number to keep, and the journal segments before the oldest one that is kept.
    pub(crate) fn prune(&self) -> Result<()> {
        let all = self.checkpoints("")?;
        let (surplus, kept) = all.split_at(all.len().saturating_sub(self.storage.settings.keep));
        self.retire(surplus, OLD)?;
        self.sweep()?;
        let Some(&oldest) = kept.first() else { return Ok(()) };
        let oldest = Manifest::read(self.disk(), &self.checkpoint(oldest, ""))?;
        journal::trim(self.disk(), self.path(), oldest.state.log_len)
    }
}
