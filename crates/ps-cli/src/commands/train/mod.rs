//! `paramserve train`: trains, evaluates and saves a knowledge-graph model, on a local server or on remote servers.

mod arguments;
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
use ps_coordinator::{Consistency, Limits, ParameterServer, ParameterServerStats, Storage};
use ps_kge::advanced::Plan;
use ps_kge::{Device, Embeddings, Error, Event, Graph, Report, SavedModel, Settings, Trained};
use ps_worker::{Client, DeviceFault};

pub(crate) use self::arguments::Train;
use self::progress::Progress;
use self::run::Run;
pub(crate) use self::run_folder::CHECKPOINTS;
use self::run_folder::RunFolder;
use self::saving::Saver;
use crate::flags::WrongUsage;
use crate::output::{note, print};
use crate::signals::ON_INTERRUPT;

const KEPT_CHECKPOINTS: usize = 2;
/// A launcher may start the workers a little before their server.
const SERVER_WAIT: Duration = Duration::from_secs(10);

pub(crate) fn run(arguments: &Train) -> Result<()> {
    arguments.options().check()?;
    let mut device: Device = arguments.device.open()?;
    if let Some(mib) = arguments.max_gpu_table_mib {
        ensure!(device.is_gpu(), WrongUsage("--max-gpu-table-mib needs --device gpu".into()));
        device = device.table_limit(mib << 20);
    }
    let folder = RunFolder::claim(arguments.out.as_deref(), arguments.resume)?;
    if arguments.resume && folder.plan.is_none() {
        ensure!(arguments.data.is_some(), "{}: it holds no run to resume", folder.path.display());
        note!("{} holds no run yet, so this starts one", folder.path.display());
    }
    let job =
        Job { run: Run::new(arguments, device, folder.plan.as_ref())?, arguments, folder: &folder };
    arguments.device.mention_unused_gpu();
    match &arguments.server {
        Some(addresses) => job.join(addresses),
        None => job.train(),
    }
}

struct Job<'a> {
    run: Run,
    arguments: &'a Train,
    folder: &'a RunFolder,
}

impl Job<'_> {
    fn train(self) -> Result<()> {
        let (Run { graph, settings, .. }, path) = (&self.run, &self.folder.path);
        let (plan, earlier) = (self.run.plan()?, self.folder.plan.as_ref());
        let limits = self.run.server_limits()?;
        if earlier.is_none() {
            plan.create(path)?;
        }
        let (server, saver) = self.start_server(&path.join(CHECKPOINTS), limits)?;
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
        self.run.announce(&server.stats()?, None, path);
        let trained = self.resume(&server, &saver, graph, settings)?;
        if let (Err(Error::Conflict { .. }), Some(earlier)) = (&trained, earlier) {
            earlier.replace(path)?;
        }
        let stats = server.stats()?;
        if trained.is_err() && earlier.is_none() && stats.version == 0 {
            // No step was taken, so there is nothing to resume. Leftover files would block a retry with other options.
            drop(server);
            fs::remove_dir_all(path.join(CHECKPOINTS))?;
            Plan::remove(path)?;
            return Ok(trained.map(drop)?);
        }
        self.conclude(trained, &stats, &device).map_err(|error| {
            match error.downcast_ref().and_then(Error::device_fault) {
                Some(_) => anyhow!("{error}; {}", saver.save_and_advise()),
                None => error,
            }
        })
    }

    /// Trains on remote servers, which are responsible for their own checkpoints.
    fn join(self, addresses: &str) -> Result<()> {
        let Run { graph, settings, .. } = &self.run;
        let server = self.arguments.credentials.connect(addresses, SERVER_WAIT)?;
        let reader = Client::reader(server.clone())?;
        *ON_INTERRUPT.lock() = Some(Box::new(|| "the job goes on without this process".into()));
        self.run.announce(&reader.stats()?, Some(addresses), &self.folder.path);
        let nonce = getrandom::u32().map_err(|error| anyhow!("cannot draw a name: {error}"))?;
        let name = format!("{}-{nonce:08x}", std::process::id());
        let trained = ps_kge::join(server, &name, graph, settings, observer(graph, settings));
        let stats = match (reader.stats(), &trained) {
            (Err(_), Err(_)) => return Ok(trained.map(drop)?),
            (stats, _) => stats?,
        };
        self.conclude(trained, &stats, addresses)
    }

    fn start_server(
        &self,
        checkpoints: &Path,
        limits: Limits,
    ) -> Result<(Arc<ParameterServer>, Saver)> {
        // No journal is needed, because a resumed run repeats the tasks that were lost in a crash.
        let storage =
            Storage::new(checkpoints).journal(false).interval(None).keep(KEPT_CHECKPOINTS);
        let consistency = if self.run.mode.is_sync() {
            Consistency::sync(self.run.settings.workers)
        } else {
            self.run.mode
        };
        let mut builder =
            ParameterServer::builder().consistency(consistency).limits(limits).storage(storage);
        if let Some(shards) = self.arguments.shards {
            builder = builder.shards(shards);
        }
        let server = Arc::new(builder.start()?);
        let saver =
            Saver::new(&server, &self.run.settings.device, self.arguments, &self.folder.path);
        let on_interrupt = saver.clone();
        *ON_INTERRUPT.lock() = Some(Box::new(move || on_interrupt.save_and_advise()));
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
        let train = || ps_kge::resume(server.clone(), graph, settings, observer(graph, settings));
        match saver.during(self.arguments.checkpoint_interval, train)? {
            Err(error) if error.device_fault() == Some(DeviceFault::Lost) => {
                bail!("{error}; {}", saver.save_and_advise())
            }
            outcome => Ok(outcome),
        }
    }

    /// Scores the model, saves it with its report, and prints the results.
    fn conclude(
        &self,
        trained: ps_kge::Result<Trained>,
        stats: &ParameterServerStats,
        device: &str,
    ) -> Result<()> {
        let (Run { graph, settings, warnings, .. }, path) = (&self.run, &self.folder.path);
        let trained = match trained {
            Err(Error::Diverged { cause, kept: Some(kept), .. }) => {
                self.save(&SavedModel::new(graph.clone(), *kept))?;
                bail!("{cause}; the best weights from before that are saved in {}", path.display());
            }
            other => other?,
        };
        let test = settings.device.evaluate(&trained.embeddings, graph)?;
        let mut model = SavedModel::new(graph.clone(), trained.embeddings.clone());
        if self.run.refit && graph.triples().count() > graph.train().len() {
            (model.embeddings, model.held_out) = (self.refit(&trained)?, test.clone());
        }
        self.save(&model)?;
        let title = &self.run.title();
        let mut report = Report::new(title, &model, settings, &trained, stats);
        (report.test, report.warnings) = (test.as_ref(), warnings);
        report.save(path)?;
        if self.arguments.json {
            return print(summary::json(report, path, device));
        }
        print(summary::text(report, path, self.run.source.is_none() && !self.run.refit))
    }

    /// Retrains on all triples. The refit has its own checkpoint folder, which is removed when it finishes.
    fn refit(&self, trained: &Trained) -> Result<Embeddings> {
        let (graph, settings) = (self.run.graph.merged(), self.run.settings.for_refit(trained));
        let name = format!("refit-{}-{:e}", trained.best_epoch, trained.regularization);
        let checkpoints = self.folder.path.join(name);
        note!("training again, on all triples");
        let (server, saver) = self.start_server(&checkpoints, self.run.server_limits()?)?;
        let refitted = self.resume(&server, &saver, &graph, &settings)??;
        drop(server);
        fs::remove_dir_all(checkpoints)?;
        Ok(refitted.embeddings)
    }

    fn save(&self, model: &SavedModel) -> Result<()> {
        let _uninterrupted = ON_INTERRUPT.lock();
        let path = &self.folder.path;
        Ok(if self.arguments.resume { model.replace(path) } else { model.save(path) }?)
    }
}

fn observer(graph: &Graph, settings: &Settings) -> impl Fn(Event) + use<> {
    let progress = Mutex::new(Progress::new(graph.train().len(), settings.epochs));
    move |event| progress.lock().show(event)
}
