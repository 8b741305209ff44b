//! Stores what makes a folder that of one particular replica: the server's id, and the rules that it took from its primary.

use std::io::{ErrorKind, Read, Write};

use ps_core::Result;
use ps_core::advanced::{Lineage, Rules, ServerId, seal, unseal};
use serde::{Deserialize, Serialize};

use super::disk::{FORMAT_VERSION, Folder, PARTIAL, at};
use crate::flow::random;

const FILE: &str = "replica.json";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) id: ServerId,
    /// Set once the server has taken anything from another.
    pub(crate) rules: Option<Rules>,
}

impl Identity {
    /// The identity in `folder`, or else a new one that is not stored yet.
    pub(crate) fn read_or_draw(folder: Option<&Folder>) -> Result<Self> {
        let draw = || Ok(Self { id: ServerId(random()?), rules: None });
        let Some(folder) = folder else { return draw() };
        let (path, mut text) = (folder.path().join(FILE), Vec::new());
        let read = folder.disk().open(&path, false);
        match read.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut text)) {
            Err(error) if error.kind() == ErrorKind::NotFound => draw(),
            read => read.map_err(at(&path)).and_then(|_| unseal(FORMAT_VERSION, &path, &text)),
        }
    }

    pub(crate) fn write(&self, folder: &Folder) -> Result<()> {
        let (disk, path) = (folder.disk(), folder.path().join(FILE));
        let partial = folder.path().join(format!("{FILE}{PARTIAL}"));
        let write = || {
            let mut file = disk.create(&partial)?;
            file.write_all(seal(FORMAT_VERSION, self).as_bytes())?;
            file.sync()?;
            disk.rename(&partial, &path).and_then(|()| disk.sync_folder(folder.path()))
        };
        write().map_err(at(&path))
    }

    /// Whether this server wrote the end of its own log, which has this `lineage`.
    pub(crate) fn has_led(&self, lineage: &Lineage) -> bool {
        !lineage.is_empty() && (self.rules.is_none() || lineage.leader == Some(self.id))
    }
}
