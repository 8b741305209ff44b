//! Claims the folder for a model before training starts, so that no work is lost to a bad path.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use ps_kge::{Embeddings, Graph, SavedModel};

use crate::interrupt::UNFILLED_FOLDER;

const RUNS: &str = "runs";

/// If we made the folder and save nothing in it, it is removed again.
#[derive(Debug)]
pub(crate) struct RunFolder(PathBuf);

impl RunFolder {
    pub(crate) fn claim(chosen: Option<&Path>) -> Result<Self> {
        let mut unfilled = UNFILLED_FOLDER.lock();
        let is_ours = chosen.is_none_or(|path| !path.exists());
        let path = match chosen {
            Some(path) => path.into(),
            None => fresh_run()
                .context("cannot make a folder under runs/; choose another with --out")?,
        };
        SavedModel::prepare(&path)?;
        *unfilled = is_ours.then(|| path.clone());
        Ok(Self(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn save(&self, graph: &Graph, embeddings: &Embeddings) -> Result<()> {
        let mut unfilled = UNFILLED_FOLDER.lock();
        SavedModel::save(&self.0, graph, embeddings)?;
        *unfilled = None;
        Ok(())
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        // This removes only an empty folder.
        let _ = UNFILLED_FOLDER.lock().take().map(fs::remove_dir);
    }
}

/// Creates `runs/N`, numbered after every earlier run.
fn fresh_run() -> io::Result<PathBuf> {
    fs::create_dir_all(RUNS)?;
    let numbers = fs::read_dir(RUNS)?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
    let mut number = u64::from(numbers.max().unwrap_or(0));
    loop {
        number += 1;
        let path = Path::new(RUNS).join(number.to_string());
        match fs::create_dir(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|()| path),
        }
    }
}
