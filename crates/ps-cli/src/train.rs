//! `paramserve train`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use ps_coordinator::{ParameterServer, ParameterServerStats, SimdLevel, Storage};
use ps_kge::{ComplEx, Event, Graph, Plan, SavedModel, Settings, Trained};
use ps_worker::Client;

use crate::arguments::{self, DeviceKind, Mode, ModelName, Train};
use crate::console::{counted, grouped, note, print};
use crate::devices;
use crate::interrupt::{FAREWELL, Farewell};
use crate::progress::Progress;
use crate::report::Report;
use crate::run_folder::{CHECKPOINTS, RunFolder};

const FAMILY_PEOPLE: usize = 2600;
const KEPT_CHECKPOINTS: usize = 2;
/// A launcher may start the workers a little before their server.
const SERVER_WAIT: Duration = Duration::from_secs(10);

/// What the arguments say, and for the rest the run that is resumed or the defaults.
struct Run {
    source: Option<PathBuf>,
    graph: Graph,
    settings: Settings,
    mode: Mode,
}

impl Run {
    fn new(arguments: &Train, plan: Option<&Plan>) -> Result<Self> {
        let (mut options, mut source, mut mode) =
            (arguments.options(), arguments.data.clone(), Mode::Async);
        if let Some(plan) = plan {
            options.seed = arguments.seed.unwrap_or(plan.seed);
            source = source.or(plan.source.as_ref().map(PathBuf::from));
            mode = arguments::mode(&plan.consistency)
                .map_err(|problem| anyhow!("the run's consistency: {problem}"))?;
        }
        let mode = arguments.consistency.unwrap_or(mode);
        let graph = match &source {
            Some(path) => Graph::read(path, options.seed)?,
            None => Graph::family(FAMILY_PEOPLE, options.seed),
        };
        let settings = match plan {
            Some(plan) => plan.resume(&graph, &options, &mode.to_string())?,
            None => Settings::choose(&graph, &options)?,
        };
        Ok(Self { source, graph, settings, mode })
    }

    fn observer(&self) -> impl Fn(Event) + use<> {
        let progress = Mutex::new(Progress::new(self.graph.train().len(), self.settings.epochs));
        move |event| progress.lock().show(event)
    }

    fn plan(&self) -> Result<Plan> {
        let source = self.source.as_ref().map(std::path::absolute).transpose()?;
        Ok(Plan::new(
            &self.graph,
            &self.settings,
            source.map(|path| path.to_string_lossy().into()),
            self.mode.to_string(),
        ))
    }
}

pub(crate) fn run(arguments: &Train) -> Result<()> {
    arguments.options().check()?;
    let device = arguments.device.open()?;
    let folder = RunFolder::claim(arguments.out.as_deref(), arguments.resume)?;
    if arguments.resume && folder.plan.is_none() {
        ensure!(arguments.data.is_some(), "{}: it holds no run to resume", folder.path.display());
        note!("{} holds no run yet, so this starts one", folder.path.display());
    }
    let run = Run::new(arguments, folder.plan.as_ref())?;
    if let Some(address) = &arguments.server {
        return join(arguments, address, run, &folder.path);
    }
    let (plan, resumes) = (run.plan()?, folder.plan.is_some());
    if !resumes {
        plan.create(&folder.path)?;
    }

    let storage = Storage::new(folder.path.join(CHECKPOINTS))
        .interval(arguments.checkpoint_interval)
        .keep(KEPT_CHECKPOINTS);
    let mut builder = ParameterServer::builder()
        .consistency(run.mode.with_workers(run.settings.workers))
        .device(device.clone())
        .storage(storage);
    if let Some(shards) = arguments.shards {
        builder = builder.shards(shards);
    }
    let server = Arc::new(builder.start()?);
    if resumes {
        let has_checkpoint =
            server.recovery().is_some_and(|recovery| recovery.checkpoint.is_some());
        ensure!(
            has_checkpoint || !SavedModel::exists(&folder.path),
            "{}: its model is finished, and it has no checkpoint to go on from",
            folder.path.display()
        );
        // The server's lock now keeps any other run out.
        plan.replace(&folder.path)?;
    }
    *FAREWELL.lock() = Some(farewell(&server, arguments, &folder.path));
    let device = devices::name(&device);
    announce(arguments, &run, &server.stats()?, &device, &folder.path);

    let trained = ps_kge::resume(server.clone(), &run.graph, &run.settings, run.observer());
    if let (Err(ps_kge::Error::Conflict { .. }), Some(earlier)) = (&trained, &folder.plan) {
        earlier.replace(&folder.path)?;
    }
    conclude(arguments, run, trained?, server.stats()?, device, &folder.path)
}

/// Trains on another process's server, which does any checkpointing.
fn join(arguments: &Train, address: &str, run: Run, folder: &Path) -> Result<()> {
    let server = Arc::new(arguments.credentials.connect(address, SERVER_WAIT)?);
    let reader = Client::reader(server.clone())?;
    *FAREWELL.lock() = Some(Box::new(|| "the job goes on without this process".into()));
    announce(arguments, &run, &reader.stats()?, address, folder);
    let name = format!(
        "{}-{:08x}",
        std::process::id(),
        getrandom::u32().map_err(|error| anyhow!("cannot draw a name: {error}"))?
    );
    let trained = ps_kge::join(server, &name, &run.graph, &run.settings, run.observer())?;
    conclude(arguments, run, trained, reader.stats()?, address.into(), folder)
}

/// Saves the model, and prints its scores.
fn conclude(
    arguments: &Train,
    run: Run,
    trained: Trained,
    stats: ParameterServerStats,
    device: String,
    folder: &Path,
) -> Result<()> {
    let Run { source, graph, settings, .. } = run;
    let save = if arguments.resume { SavedModel::replace } else { SavedModel::save };
    let uninterrupted = FAREWELL.lock();
    save(folder, &graph, &trained.embeddings)?;
    drop(uninterrupted);

    let test = trained.embeddings.evaluate(&graph);
    let report = Report {
        is_generated: source.is_none(),
        graph,
        settings,
        trained,
        test,
        stats,
        device,
        folder,
    };
    if arguments.json { print(report.json()) } else { print(report.text()) }
}

/// Takes a checkpoint, and says how to go on from it.
fn farewell(server: &Arc<ParameterServer>, arguments: &Train, folder: &Path) -> Farewell {
    let mut words = vec!["paramserve", "train", "--resume", "--out"];
    let folder = folder.to_string_lossy();
    words.push(&folder);
    if matches!(arguments.device.device, DeviceKind::Gpu) {
        words.extend(["--device", "gpu"]);
    }
    words.extend(arguments.device.adapter.iter().flat_map(|name| ["--adapter", name]));
    let (command, server) = (shlex::try_join(words).unwrap_or_default(), Arc::downgrade(server));
    Box::new(move || match server.upgrade().map(|server| server.checkpoint()) {
        Some(Err(error)) => {
            format!("saving failed: {error}\nTo go on from the last checkpoint:\n  {command}")
        }
        _ => format!("the run is saved. To go on:\n  {command}"),
    })
}

/// Says what was read and what was chosen.
fn announce(
    arguments: &Train,
    Run { source, graph, settings, .. }: &Run,
    server: &ParameterServerStats,
    device: &str,
    folder: &Path,
) {
    let source = source
        .as_ref()
        .map_or("a generated family graph".into(), |path| path.display().to_string());
    let ComplEx { dim, negatives, learning_rate, regularization, entities, .. } = settings.model;
    let ModelName::Complex = arguments.model;
    let [train, valid, test] =
        [graph.train(), graph.valid(), graph.test()].map(|facts| grouped(facts.len()));
    let tuning = if settings.tunes_regularization { " at first" } else { "" };
    let epochs = settings
        .epochs
        .map_or("until validation stops improving".into(), |epochs| counted(epochs, "epoch"));

    note!(
        "graph     {source}: {} entities, {}",
        grouped(entities),
        counted(graph.labels().relations.len() as u64, "relation")
    );
    let drawn = match graph.drawn_splits() {
        [] => String::new(),
        splits => format!(" ({} held out by the seed)", splits.join(" and ")),
    };
    note!("triples   {train} train, {valid} valid, {test} test{drawn}");
    note!(
        "model     ComplEx, dim {dim}, negatives {negatives}, regularization {regularization}{tuning}"
    );
    note!("training  batch size {}, lr {learning_rate}, {epochs}", settings.batch_size);
    note!(
        "server    {}, workers {}, shards {}, {device}, {}",
        server.consistency,
        settings.workers,
        server.shards,
        SimdLevel::best()
    );
    let resumed = if server.version > 0 {
        format!(", resumed after {}", counted(server.version, "step"))
    } else {
        String::new()
    };
    note!("output    {}{resumed}", folder.display());
    let unseen = graph.unseen_in_test();
    if unseen > 0 {
        note!(
            "warning: {} test triples have an entity that no training triple has; they are ranked too",
            grouped(unseen)
        );
    }
    note!();
}
