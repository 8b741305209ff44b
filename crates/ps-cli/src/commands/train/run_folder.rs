//! Claims a run's output folder before training starts, so that no work is lost to a bad path.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use ps_kge::SavedModel;
use ps_kge::advanced::Plan;

use super::members::{MEMBERS, is_of_a_member};
use crate::signals::Host;

const RUNS: &str = "runs";
pub(crate) const CHECKPOINTS: &str = "checkpoints";

/// A run's output folder. On drop, the folder is removed if this run created it and left it empty.
#[derive(Debug)]
pub(crate) struct RunFolder {
    pub(crate) path: PathBuf,
    /// The saved plan of the run being resumed, if any.
    pub(crate) plan: Option<Plan>,
    is_created_here: bool,
    host: Arc<Host>,
}

impl RunFolder {
    pub(crate) fn claim(chosen: Option<&Path>, resumes: bool, host: &Arc<Host>) -> Result<Self> {
        let mut interruption = host.interruption.lock();
        interruption.check()?;
        let is_created_here = chosen.map_or(!resumes, |path| !path.exists());
        let path = match chosen {
            Some(path) => path.into(),
            None if resumes => latest_run()
                .ok()
                .filter(|&number| number > 0)
                .map(run_path)
                .context("found no run under runs/ to resume; name its folder with --out")?,
            None => fresh_run()
                .context("cannot make a folder under runs/; choose another with --out")?,
        };
        let plan = Plan::load(&path)?;
        match (&plan, resumes) {
            (Some(_), true) => {}
            (Some(_), false) => bail!(
                "{}: it already holds a run; add --resume to go on with it, or remove it, or choose another folder",
                path.display()
            ),
            (None, _) => {
                let mut names = fs::read_dir(&path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.file_name().display().to_string());
                if let Some(name) = names
                    .find(|name| name == CHECKPOINTS || name == MEMBERS || is_of_a_member(name))
                {
                    bail!(
                        "{}: it has {name}, but no run.json to say what that is of; remove it, or choose another folder",
                        path.display()
                    );
                }
                SavedModel::prepare(&path)?;
            }
        }
        let new_folder = is_created_here.then(|| path.clone());
        interruption.cleanup = Some(Box::new(|| {
            let _ = new_folder.map(fs::remove_dir);
            "training had not started".into()
        }));
        Ok(Self { path, plan, is_created_here, host: host.clone() })
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        self.host.interruption.lock().cleanup = None;
        // This removes only an empty folder.
        let _ = self.is_created_here.then(|| fs::remove_dir(&self.path));
    }
}

fn run_path(number: u64) -> PathBuf {
    Path::new(RUNS).join(number.to_string())
}

/// The highest run number under `runs/`, or 0 if there is no run.
fn latest_run() -> io::Result<u64> {
    let numbers = fs::read_dir(RUNS)?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
    Ok(numbers.max().unwrap_or(0).into())
}

/// Creates `runs/N`, numbered after every earlier run.
fn fresh_run() -> io::Result<PathBuf> {
    fs::create_dir_all(RUNS)?;
    let mut number = latest_run()?;
    loop {
        number += 1;
        match fs::create_dir(run_path(number)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|()| run_path(number)),
        }
    }
}
