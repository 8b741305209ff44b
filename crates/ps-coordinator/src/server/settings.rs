//! Builds a server from settings that are given by name, as they come from `paramserve serve` and from Python.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use ps_core::advanced::{ModeSettings, SequencerSettings, Setting};

use super::ServerBuilder;
use crate::storage::{Storage, StorageSettings};

ps_core::settings! {
    struct Placement {
        /// The folder to recover from, and to write the journal and checkpoints to. Default: none, so a crash loses
        /// everything.
        dir: Option<PathBuf> = None, ["Storage"];
        /// How many threads share each table. It never changes a result. Default: one for each core, up to 8, or one
        /// for a GPU.
        shards: Option<usize> = None, ["Server"];
    }
}

impl ServerBuilder {
    /// Every setting that [`from_settings`](Self::from_settings) takes. Part of the advanced layer.
    pub fn settings() -> impl Iterator<Item = &'static Setting> {
        [Placement::ALL, StorageSettings::ALL, ModeSettings::ALL, SequencerSettings::ALL]
            .into_iter()
            .flatten()
    }

    /// A builder with the `given` settings. Refuses unknown settings, bad values and settings that would have no
    /// effect. For the error message, `spell` writes a `name` or `name=value` as the user would type it.
    /// Part of the advanced layer.
    pub fn from_settings(
        given: &BTreeMap<String, OsString>,
        spell: impl Fn(&str) -> String,
    ) -> Result<Self, String> {
        let holds = |need: &str| match need.split_once('=') {
            Some((name, value)) => given.get(name).is_some_and(|text| text == value),
            None => given.contains_key(need),
        };
        let (mut builder, mut placement) = (Self::default(), Placement::default());
        let (mut storage, mut mode) = (StorageSettings::default(), ModeSettings::default());
        for (name, text) in given {
            let setting = Self::settings().find(|setting| setting.name == name);
            let setting = setting.ok_or_else(|| format!("there is no setting {}", spell(name)))?;
            [
                placement.set(name, text),
                storage.set(name, text),
                mode.set(name, text),
                builder.settings.set(name, text),
            ]
            .into_iter()
            .collect::<Result<(), _>>()
            .map_err(|problem| format!("{}: {problem}, got {}", spell(name), text.display()))?;
            let unmet = setting.needs.iter().find(|needs| !needs.split(" or ").any(holds));
            if let Some(needs) = unmet.filter(|_| text != "false") {
                let needs: Vec<_> = needs.split(" or ").map(&spell).collect();
                return Err(format!("{} needs {}", spell(name), needs.join(" or ")));
            }
        }
        if mode.consistency.is_sync() && !holds("workers") {
            let chosen = format!("consistency={}", given["consistency"].display());
            return Err(format!("{} needs {}", spell(&chosen), spell("workers")));
        }
        if !storage.journal && holds("journal_bytes") {
            return Err(format!("{} needs {}", spell("journal_bytes"), spell("journal")));
        }
        builder.storage =
            placement.dir.map(|dir| Storage { settings: storage, ..Storage::new(dir) });
        builder.shards = placement.shards;
        let has_rules = ["consistency", "lease", "delay_compensation"].into_iter().any(holds);
        Ok(if has_rules { builder.consistency(mode) } else { builder })
    }
}
