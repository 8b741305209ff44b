//! Removes old checkpoints, and the part of the journal that only they need.

use std::collections::{BTreeMap, BTreeSet};

use ps_core::{Error, Result};

use super::checkpoint::Manifest;
use super::disk::OLD;
use super::{Folder, journal};

impl Folder {
    /// Removes the checkpoints beyond the number to keep, except the bases of those that are kept, and the journal segments
    /// before the oldest that is kept.
    ///
    /// Keeping several checkpoints guards against a damaged file, which a shared base would undo. So if all build on one
    /// full checkpoint, the checkpoint before that one is kept too, or else the whole journal. A server of a group
    /// also keeps, without their journal, the checkpoints that the group may go back to.
    pub(crate) fn prune(&self) -> Result<()> {
        let (all, keep) = (self.checkpoints("")?, self.storage.settings.keep);
        let read = |number: u64| {
            Ok::<_, Error>((number, Manifest::read(self.disk(), &self.checkpoint(number, ""))?))
        };
        let newest = all[all.len().saturating_sub(keep)..].iter().copied();
        let mut kept = newest.map(read).collect::<Result<Vec<_>>>()?;
        let root = |(number, manifest): &(u64, Manifest)| {
            manifest.bases.numbers().next().unwrap_or(*number)
        };
        let mut needs_whole_journal = false;
        if let Some((oldest, latest)) = kept.first().zip(kept.last())
            && keep > 1
            && root(oldest) == root(latest)
        {
            let fallback = all.iter().rfind(|&&number| number < root(oldest));
            needs_whole_journal = fallback.is_none();
            kept.splice(..0, fallback.copied().map(read).transpose()?);
        }
        let mut common = BTreeMap::new();
        if let Some((_, newest)) = kept.last().filter(|(_, newest)| newest.state.has_group_log()) {
            for (number, manifest) in all.iter().filter_map(|&number| read(number).ok()) {
                common.extend(
                    manifest
                        .state
                        .common_moment(&newest.state)
                        .map(|moment| (moment, (number, manifest))),
                );
            }
        }
        let needed: BTreeSet<_> = kept
            .iter()
            .chain(common.values())
            .flat_map(|(number, manifest)| manifest.bases.numbers().chain([*number]))
            .collect();
        // The newest go first, so that a crash leaves no checkpoint without its bases.
        let surplus: Vec<_> =
            all.into_iter().rev().filter(|number| !needed.contains(number)).collect();
        self.retire(&surplus, OLD)?;
        self.sweep()?;
        let oldest = kept.first().filter(|_| !needs_whole_journal);
        oldest.map_or(Ok(()), |(_, oldest)| {
            journal::trim(self.disk(), self.path(), oldest.state.log_len)
        })
    }
}
