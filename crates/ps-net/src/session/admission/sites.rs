//! Holds a site to its own name and to the requests that a node of a round needs, and tracks which sites are revoked.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use ps_core::limits::at_most;
use ps_core::{Error, ParameterServerStats, Result, WorkerId};

use crate::codec::proto::{self, call::Request as Wire};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Fails with the reason unless `site` may make the call of this `head`. Any request that is not listed here is refused.
pub(crate) fn check(site: &WorkerId, head: &proto::Call) -> Result<(), String> {
    let only_reads = matches!(head.request, Some(Wire::Pull(_) | Wire::Stats(_)));
    let takes_part = matches!(
        head.request,
        Some(
            Wire::Join(_)
                | Wire::Leave(_)
                | Wire::Heartbeat(_)
                | Wire::Lease(_)
                | Wire::Push(_)
                | Wire::Evaluate(_)
        )
    );
    Err(if head.group.is_some() || head.place.is_some() {
        // A client of a group carries the receipts for its parts, and could reuse them for other values.
        "a group of servers trusts its clients, so a site can use only a lone server".into()
    } else if !(only_reads || (takes_part && head.client.is_some())) {
        format!(
            "site {site:?} may only join, pull and push; the operator creates and edits tables with the server's token"
        )
    } else if head.client.is_some() && head.worker != site.as_str() {
        format!("it is site {site:?}, so it cannot be worker {:?}", head.worker)
    } else {
        return Ok(());
    })
}

/// Removes what a site need not know of the others, and need not download.
pub(crate) fn redact(site: &WorkerId, stats: &mut ParameterServerStats) {
    stats.workers.retain(|worker| worker.worker == *site);
    stats.rounds.clear();
}

/// The sites that a file names, one on each line.
#[derive(Debug, Default)]
pub(crate) struct RevokedSites {
    path: Option<PathBuf>,
    /// The names as of the last time that the file could be read, and the error since.
    state: Mutex<(HashSet<WorkerId>, Option<Error>)>,
}

impl RevokedSites {
    pub(crate) fn open(path: Option<PathBuf>) -> Result<Self> {
        let names = path.as_deref().map(read).transpose()?.unwrap_or_default();
        Ok(Self { path, state: (names, None).into() })
    }

    pub(crate) fn contains(&self, site: &WorkerId) -> bool {
        self.state.lock().0.contains(site)
    }

    /// Reads the file again.
    pub(super) fn refresh(&self) {
        let Some(outcome) = self.path.as_deref().map(read) else { return };
        let mut state = self.state.lock();
        match outcome {
            Ok(names) => {
                names
                    .difference(&state.0)
                    .for_each(|site| tracing::info!("site {site:?} is revoked"));
                *state = (names, None);
            }
            Err(error) if state.1.as_ref() == Some(&error) => {}
            Err(error) => tracing::warn!("{}; the earlier list stays", state.1.insert(error)),
        }
    }
}

fn read(path: &Path) -> Result<HashSet<WorkerId>> {
    let (action, mut text) =
        (format!("read the revoked sites in {}", path.display()), String::new());
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
    at_most(
        "bytes in the list of revoked sites",
        read.map_err(Error::system(&action))? as u64,
        MAX_FILE_BYTES,
    )?;
    if text.contains('\0') {
        return Err(Error::system(&action)("it is not UTF-8 text"));
    }
    let lines = text.split(['\n', '\r', '\u{feff}']).map(str::trim);
    // A name may have a `#` too, so a line revokes both what it says and what precedes a comment.
    let names = lines
        .flat_map(|line| [line, line.split_once(" #").map_or("", |(name, _)| name.trim_end())]);
    Ok(names.filter(|name| !name.is_empty()).map(Into::into).collect())
}
