//! Starts the engines of one server: from its folder, from a primary's copy, or empty.

use std::sync::Arc;

use ps_core::advanced::{Backend, BackendError, Config, Feed, Rules, Sequencer, StateSnapshot};
use ps_core::{Epoch, Error, Result};

use super::{Device, Engine};
use crate::flow::{ReplyHandle, backend_error, default_memory_limit, random, random_key};
use crate::storage::{Folder, IncomingCopy, Opened, Recovery, Storage, Store, read_tail};

const MOST_DEFAULT_BACKLOG_BYTES: u64 = 256 << 20;

#[derive(Debug)]
pub(crate) struct Launcher {
    /// The settings that the user has given.
    pub(crate) given: Config,
    /// The rules of `given`, unless the user has chosen none of them. A replica then takes its primary's.
    pub(crate) chosen_rules: Option<Rules>,
    device: Device,
    store: Option<Store>,
    pub(crate) memory_limit: u64,
}

/// A state that has been loaded, and has no threads yet.
pub(crate) struct Loaded {
    pub(crate) sequencer: Sequencer<ReplyHandle>,
    backends: Vec<Box<dyn Backend>>,
    storage: Option<Opened>,
    config: Config,
}

impl Loaded {
    pub(crate) fn epoch(&self) -> Epoch {
        self.config.epoch
    }

    pub(crate) fn recovery(&self) -> Option<Recovery> {
        self.storage.as_ref().map(|storage| storage.recovery.clone())
    }
}

impl Launcher {
    /// Locks the folder of `storage`.
    pub(crate) fn new(
        given: &Config,
        has_mode: bool,
        device: Device,
        storage: Option<Storage>,
    ) -> Result<Self> {
        let limit = Some(given.limits.memory_bytes).filter(|&bytes| bytes != u64::MAX);
        let defaults = Config::new(given.epoch, 1).rules();
        let store = storage.map(Store::open).transpose()?;
        Ok(Self {
            given: *given,
            chosen_rules: Some(given.rules()).filter(|rules| has_mode || *rules != defaults),
            device,
            store,
            memory_limit: limit.unwrap_or_else(default_memory_limit),
        })
    }

    pub(crate) fn folder(&self) -> Option<&Folder> {
        self.store.as_ref().map(|store| &*store.folder)
    }

    pub(crate) fn shared_folder(&self) -> Option<Arc<Folder>> {
        self.store.as_ref().map(|store| store.folder.clone())
    }

    /// Whether a restart could lose changes and still look like the same server.
    pub(crate) fn lacks_journal(&self) -> bool {
        self.folder().is_some_and(|folder| !folder.storage.settings.journal)
    }

    /// New backends on the server's device.
    pub(crate) fn backends(&self) -> Result<Vec<Box<dyn Backend>>> {
        let seed = random()?;
        self.backends_from(|shard| self.device.backend(shard, seed))
    }

    pub(crate) fn backends_from(
        &self,
        backend: impl FnMut(usize) -> Result<Box<dyn Backend>, BackendError>,
    ) -> Result<Vec<Box<dyn Backend>>> {
        (0..self.given.shards).map(backend).collect::<Result<_, _>>().map_err(backend_error)
    }

    /// Loads the folder's state, or makes an empty one. A replica has the `rules` of its primary.
    pub(crate) fn load(
        &self,
        mut backends: Vec<Box<dyn Backend>>,
        rules: Option<Rules>,
    ) -> Result<Loaded> {
        let Some(store) = &self.store else { return self.empty(backends, rules) };
        let config = self.config(&backends, rules, self.folder())?;
        let (sequencer, storage) = store.recover(&config, &mut backends)?;
        Ok(Loaded { sequencer, backends, storage: Some(storage), config })
    }

    /// An empty state that is stored nowhere.
    pub(crate) fn empty(
        &self,
        backends: Vec<Box<dyn Backend>>,
        rules: Option<Rules>,
    ) -> Result<Loaded> {
        let config = self.config(&backends, rules, None)?;
        let sequencer = match rules {
            Some(_) => Sequencer::restore(config, StateSnapshot::default())?,
            None => Sequencer::new(config)?,
        };
        Ok(Loaded { sequencer, backends, storage: None, config })
    }

    /// Loads a `copy` on a server without a folder.
    pub(crate) fn load_copy(&self, copy: &IncomingCopy<'_>, rules: Rules) -> Result<Loaded> {
        let mut backends = self.backends()?;
        let config = self.config(&backends, Some(rules), None)?;
        let sequencer = copy.verify(&config)?.load(copy.place().0, &mut backends)?;
        Ok(Loaded { sequencer, backends, storage: None, config })
    }

    /// Fails unless this server could load `copy`, which must be known before the copy replaces the folder's state.
    pub(crate) fn check_copy(&self, copy: &IncomingCopy<'_>, rules: Rules) -> Result<()> {
        let config = self.config(&self.backends()?, Some(rules), self.folder())?;
        if config.spill_limit.is_none() && copy.bytes > self.memory_limit {
            return Err(Error::OutOfMemory {
                needed: copy.bytes,
                used: 0,
                limit: self.memory_limit,
            });
        }
        copy.check_state(&config)
    }

    /// Starts the threads of a loaded state, on which `resume` may first begin to lead.
    pub(crate) fn start(
        &self,
        Loaded { mut sequencer, backends, mut storage, config }: Loaded,
        resume: impl FnOnce(&mut Sequencer<ReplyHandle>),
    ) -> Result<Engine> {
        let recovered = sequencer.log_end();
        resume(&mut sequencer);
        if let Some(storage) = &mut storage {
            storage.resumed(sequencer.log_len());
        }
        // The default limit applies only after recovery, so that stored state that exceeds it can still be opened.
        sequencer.memory().set_limit(self.memory_limit);

        let backlog_bytes = match config.limits.backlog_bytes {
            u64::MAX => sequencer.memory().headroom().min(MOST_DEFAULT_BACKLOG_BYTES),
            given => given,
        };
        let mut feed =
            Feed::new(config.epoch, config.rules(), backlog_bytes, config.limits.queue_bytes);
        let has_standbys = !recovered.lineage.standbys.is_empty();
        if has_standbys && !config.is_logged {
            return Err(Error::invalid("this server has a standby, so it needs its journal"));
        } else if has_standbys || !sequencer.log_end().leads {
            // Without these records, a standby that lacks one needs a copy, which is slower but no less safe.
            let folder = storage.as_ref().map(|storage| &storage.folder).filter(|_| has_standbys);
            let tail = folder
                .and_then(|folder| read_tail(folder.disk(), folder.path(), backlog_bytes).ok());
            let tail = tail.filter(|(_, log_len)| *log_len == recovered.position.log_len);
            feed.recall(tail.unwrap_or_default().0, recovered);
        }
        Engine::start(sequencer, backends, storage, feed, &config)
    }

    /// The configuration of a new run.
    fn config(
        &self,
        backends: &[Box<dyn Backend>],
        rules: Option<Rules>,
        folder: Option<&Folder>,
    ) -> Result<Config> {
        let mut config = self.given;
        config.set_rules(rules.unwrap_or(config.rules()));
        (config.epoch, config.capabilities) = (Epoch(random()?), backends[0].capabilities());
        // The memory limit must also cover what the backends need.
        config.check()?;
        config.spill_limit =
            (folder.is_some() && config.capabilities.can_spill).then_some(self.memory_limit);
        (config.has_checkpoints, config.group_key) = (folder.is_some(), random_key()?);
        config.is_logged =
            rules.is_some() || folder.is_some_and(|folder| folder.storage.settings.journal);
        Ok(config)
    }
}
