//! `paramserve train`: trains, evaluates and saves a knowledge-graph model, on a local server or on remote servers.

mod announcement;
mod arguments;
mod members;
mod progress;
mod run;
mod run_folder;
mod saving;
mod summary;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use ps_coordinator::{Consistency, ParameterServer, ParameterServerStats, Storage};
use ps_kge::advanced::Plan;
use ps_kge::{
    Calibration, Device, Error, Event, Graph, Objective, Report, SavedModel, Settings, Trained,
};
use ps_worker::{Client, DeviceFault};

pub(crate) use self::arguments::Train;
use self::members::Members;
use self::progress::Progress;
use self::run::Run;
pub(crate) use self::run_folder::CHECKPOINTS;
use self::run_folder::RunFolder;
use self::saving::Saver;
use crate::flags::WrongUsage;
use crate::output::Output;
use crate::signals::Host;

const KEPT_CHECKPOINTS: usize = 2;
/// A launcher may start the workers a little before their server.
const SERVER_WAIT: Duration = Duration::from_secs(10);

pub(crate) fn run(arguments: &Train, host: &Arc<Host>) -> Result<Output> {
    arguments.options().check()?;
    let mut device: Device = arguments.device.open()?;
    if let Some(mib) = arguments.max_gpu_table_mib {
        ensure!(device.is_gpu(), WrongUsage("--max-gpu-table-mib needs --device gpu".into()));
        device = device.table_limit(mib << 20);
    }
    let folder = RunFolder::claim(arguments.out.as_deref(), arguments.resume, host)?;
    if arguments.resume && folder.plan.is_none() {
        ensure!(arguments.data.is_some(), "{}: it holds no run to resume", folder.path.display());
        host.note(format_args!("{} holds no run yet, so this starts one", folder.path.display()));
    }
    let job = Job {
        run: Run::new(arguments, device, folder.plan.as_ref())?,
        arguments,
        folder: &folder,
        host,
    };
    // Looking for adapters makes some drivers write to standard error, which is not ours inside another program.
    host.is_console()
        .then(|| arguments.device.unused_gpu())
        .flatten()
        .inspect(|advice| host.note(advice));
    match &arguments.server {
        Some(addresses) => job.join(addresses),
        None => job.train(),
    }
}

struct Job<'a> {
    run: Run,
    arguments: &'a Train,
    folder: &'a RunFolder,
    host: &'a Arc<Host>,
}

impl Job<'_> {
    fn train(self) -> Result<Output> {
        let (Run { graph, settings, .. }, path) = (&self.run, &self.folder.path);
        let (plan, earlier) = (self.run.plan()?, self.folder.plan.as_ref());
        self.run.server_limits()?;
        let started = self.run.started(graph, settings.clone(), 0)?;
        if earlier.is_none() {
            plan.create(path)?;
        }
        let (server, saver) = self.start_server(&path.join(CHECKPOINTS))?;
        if earlier.is_some() {
            let has_checkpoint =
                server.recovery().is_some_and(|recovery| recovery.checkpoint.is_some());
            ensure!(
                has_checkpoint || !SavedModel::exists(path),
                "{}: its model is finished, and it has no checkpoint to go on from",
                path.display()
            );
            // The plan is safe to replace now, because the server's storage lock excludes any other run.
            plan.replace(path)?;
        }
        let device = settings.device.name();
        self.run.announce(&server.stats()?, None, path, self.host);
        let trained = self.resume(&server, &saver, graph, &started)?;
        drop(started);
        if let (Err(Error::Conflict { .. }), Some(earlier)) = (&trained, earlier) {
            earlier.replace(path)?;
        }
        let stats = server.stats()?;
        let is_unstarted = earlier.is_none() && stats.version == 0;
        let trained = match trained {
            Err(error) if is_unstarted => {
                // No step was taken, so there is nothing to resume. Leftover files would block a retry with other options.
                drop(server);
                fs::remove_dir_all(path.join(CHECKPOINTS))?;
                Plan::remove(path)?;
                return Err(error.into());
            }
            trained => trained,
        };
        if trained.is_ok() && (self.run.members != Some(1) || self.run.refit) {
            // The models that follow take long enough for a crash, which must not cost the first.
            server.checkpoint()?;
        }
        self.conclude(trained, &stats, &device).map_err(|error| {
            match error.downcast_ref().and_then(Error::device_fault) {
                Some(_) => anyhow!("{error}; {}", saver.save_and_advise()),
                None => error,
            }
        })
    }

    /// Trains on remote servers, which are responsible for their own checkpoints.
    fn join(self, addresses: &str) -> Result<Output> {
        let Run { graph, settings, .. } = &self.run;
        let server = self.arguments.credentials.connect(addresses, SERVER_WAIT)?;
        let reader = Client::reader(server.clone())?;
        self.host.interruption.lock().cleanup =
            Some(Box::new(|| "the job goes on without this process".into()));
        self.run.announce(&reader.stats()?, Some(addresses), &self.folder.path, self.host);
        let nonce = getrandom::u32().map_err(|error| anyhow!("cannot draw a name: {error}"))?;
        let name = format!("{}-{nonce:08x}", std::process::id());
        let trained = ps_kge::join(server, &name, graph, settings, self.observer(graph, settings));
        match (reader.stats(), trained) {
            (Err(_), Err(error)) => Err(error.into()),
            (stats, trained) => self.conclude(trained, &stats?, addresses),
        }
    }

    fn start_server(&self, checkpoints: &Path) -> Result<(Arc<ParameterServer>, Saver)> {
        // No journal is needed, because a resumed run repeats the tasks that were lost in a crash.
        let storage =
            Storage::new(checkpoints).journal(false).interval(None).keep(KEPT_CHECKPOINTS);
        let consistency = if self.run.mode.is_sync() {
            Consistency::sync(self.run.settings.workers)
        } else {
            self.run.mode
        };
        let mut builder = ParameterServer::builder()
            .consistency(consistency)
            .limits(self.run.server_limits()?)
            .storage(storage);
        if let Some(shards) = self.arguments.shards {
            builder = builder.shards(shards);
        }
        let server = Arc::new(builder.start()?);
        let mut interruption = self.host.interruption.lock();
        interruption.check()?;
        let saver = Saver::new(
            &server,
            &self.run.settings.device,
            self.arguments,
            &self.folder.path,
            self.host,
        );
        let on_interrupt = saver.clone();
        interruption.cleanup = Some(Box::new(move || on_interrupt.save_and_advise()));
        interruption.server = Arc::downgrade(&server);
        Ok((server, saver))
    }

    /// Trains on the local server from its current state, with periodic checkpoints. The inner error is a training
    /// failure that the caller may need to clean up after.
    fn resume(
        &self,
        server: &Arc<ParameterServer>,
        saver: &Saver,
        graph: &Graph,
        settings: &Settings,
    ) -> Result<ps_kge::Result<Trained>> {
        let train =
            || ps_kge::resume(server.clone(), graph, settings, self.observer(graph, settings));
        match saver.during(self.arguments.checkpoint_interval, train)? {
            Err(error) if error.device_fault() == Some(DeviceFault::Lost) => {
                bail!("{error}; {}", saver.save_and_advise())
            }
            outcome => Ok(outcome),
        }
    }

    /// Trains the rest of the ensemble, calibrates and scores it, and saves it with its report.
    fn conclude(
        &self,
        trained: ps_kge::Result<Trained>,
        stats: &ParameterServerStats,
        device: &str,
    ) -> Result<Output> {
        let (Run { graph, settings, warnings, .. }, path) = (&self.run, &self.folder.path);
        let trained = match trained {
            // One model's weights must not replace a finished ensemble.
            Err(Error::Diverged { cause, kept: Some(kept), .. })
                if self.run.members == Some(1) || !SavedModel::exists(path) =>
            {
                self.save(&SavedModel::new(graph.clone(), *kept))?;
                bail!("{cause}; the best weights from before that are saved in {}", path.display());
            }
            other => other?,
        };
        let mut members = Members::new(self, trained);
        let mut model = SavedModel::new(graph.clone(), members.held_out()?).calibrated();
        let mut objective = Objective::new(&members.settings);
        if let Some(earlier) = &self.run.earlier {
            objective.epochs = earlier.model.objective.and_then(|objective| objective.epochs);
            model.calibration = earlier.model.calibration_for(&model);
        }
        model.objective = Some(objective);
        let test = model.evaluate(&settings.device)?;
        let reliability =
            model.calibration.as_ref().and_then(|own| own.check(&model.embeddings, graph));
        if self.run.refit && graph.triples().count() > graph.train().len() {
            (model.embeddings, model.held_out, model.is_refitted) =
                (members.refitted()?, test.clone(), true);
            model.calibration = model.calibration.map(Calibration::carried_over);
        }
        self.save(&model)?;
        members.remove_unused()?;
        let name = self.run.source.as_ref().and_then(|source| source.file_name());
        let title = &name.map_or_else(|| self.run.title(), |name| name.display().to_string());
        let mut report = Report::new(title, &model, settings, &members.first, stats);
        (report.test, report.reliability, report.warnings) =
            (test.as_ref(), reliability.as_ref(), warnings);
        report.members = Some(&members.settings).filter(|_| model.embeddings.members() > 1);
        report.save(path)?;
        if self.arguments.json {
            return Ok(Output::Json(summary::json(report, path, device)));
        }
        Ok(Output::Text(summary::text(report, path, self.run.source.is_none() && !self.run.refit)))
    }

    fn save(&self, model: &SavedModel) -> Result<()> {
        let _uninterrupted = self.host.interruption.lock();
        let path = &self.folder.path;
        Ok(if self.arguments.resume { model.replace(path) } else { model.save(path) }?)
    }

    fn observer(&self, graph: &Graph, settings: &Settings) -> impl Fn(Event) + use<> {
        let progress =
            Mutex::new(Progress::new(graph.train().len(), settings.epochs, self.host.clone()));
        move |event| progress.lock().show(event)
    }
}
