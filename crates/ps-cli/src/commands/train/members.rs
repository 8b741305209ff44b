//! Trains the models that follow a run's first: the further members of its ensemble, and the refits on all triples.

use std::fs;

use anyhow::Result;
use ps_kge::{Embeddings, Graph, Settings, Trained};

use super::{Job, Run};

/// The folder that keeps the weights of each finished member, so that a resumed run does not train it again.
pub(super) const MEMBERS: &str = "members";

/// Whether this is the name of a member's checkpoint folder or of its weights.
pub(super) fn is_of_a_member(name: &str) -> bool {
    let rest = name.strip_prefix("member-").or(name.strip_prefix("refit-"));
    rest.is_some_and(|rest| rest.starts_with(|letter: char| letter.is_ascii_digit()))
}

/// The members of one run.
pub(super) struct Members<'a> {
    job: &'a Job<'a>,
    /// The first member, to whose examples and time those of the other held-out members are added.
    pub(super) first: Trained,
    /// The settings of the other members, and of all refits.
    pub(super) settings: Settings,
    count: usize,
    files: Vec<String>,
}

impl<'a> Members<'a> {
    pub(super) fn new(job: &'a Job<'a>, first: Trained) -> Self {
        let Run { graph, settings, members, earlier, .. } = &job.run;
        let count = members.unwrap_or_else(|| settings.affordable_members(graph, &first));
        let settings = match earlier {
            // Such a run has its few epochs fixed, and may have too few validation triples to choose among them.
            Some(_) if settings.epochs.is_some() => settings.clone(),
            None if count > 1 => settings.for_ensemble(graph, &first),
            Some(_) | None => settings.for_refit(&first),
        };
        Self { job, first, settings, count, files: Vec::new() }
    }

    /// The ensemble that is trained on the training split.
    pub(super) fn held_out(&mut self) -> Result<Embeddings> {
        let mut members = vec![self.first.embeddings.clone()];
        for member in 1..self.count {
            members.push(self.train(member, None)?);
        }
        Ok(Embeddings::ensemble(&members)?)
    }

    /// The ensemble that is trained on all triples.
    pub(super) fn refitted(&mut self) -> Result<Embeddings> {
        let merged = self.job.run.graph.merged();
        let members = (0..self.count).map(|member| self.train(member, Some(&merged)));
        Ok(Embeddings::ensemble(&members.collect::<Result<Vec<_>>>()?)?)
    }

    /// Trains one member, on the `merged` graph if it is a refit. It has its own checkpoint folder until it finishes.
    fn train(&mut self, member: usize, merged: Option<&Graph>) -> Result<Embeddings> {
        let Job { run, folder, host, .. } = self.job;
        let (epochs, regularization) =
            (self.settings.epochs.unwrap_or_default(), self.settings.model.regularization);
        let graph = merged.unwrap_or(&run.graph);
        let number = if member > 0 { format!("-{}", member + 1) } else { String::new() };
        let name = format!(
            "{}-{epochs}-{regularization:e}{number}",
            if merged.is_some() { "refit" } else { "member" }
        );
        let (checkpoints, kept, file) =
            (folder.path.join(&name), folder.path.join(MEMBERS), format!("{name}.safetensors"));
        let weights = if kept.join(&file).exists() {
            Embeddings::load_weights(&kept.join(&file), run.settings.model.kind, graph.labels())?
        } else {
            let which = if self.count > 1 {
                format!("model {} of {}", member + 1, self.count)
            } else {
                "the model".into()
            };
            host.note(format_args!(
                "training {which}{}",
                if merged.is_some() { " again, on all triples" } else { "" }
            ));
            let settings = run.started(graph, self.settings.for_member(member), member)?;
            let (server, saver) = self.job.start_server(&checkpoints)?;
            let trained = self.job.resume(&server, &saver, graph, &settings)??;
            if merged.is_none() {
                self.first.examples += trained.examples;
                self.first.train_time += trained.train_time;
            }
            if self.count > 1 {
                fs::create_dir_all(&kept)?;
                trained.embeddings.save_weights(&kept, &file)?;
            }
            trained.embeddings
        };
        if checkpoints.exists() {
            fs::remove_dir_all(checkpoints)?;
        }
        self.files.push(file);
        Ok(weights)
    }

    /// Removes the kept members that this run has not used, as after it was resumed with more epochs.
    pub(super) fn remove_unused(&self) -> Result<()> {
        for entry in fs::read_dir(self.job.folder.path.join(MEMBERS)).into_iter().flatten() {
            let (path, name) = entry
                .map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
            if is_of_a_member(&name) && !self.files.contains(&name) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}
