//! Resolves a run's data and settings from the arguments, falling back to the resumed run and then to the defaults.

use std::num::NonZero;
use std::path::{self, Path, PathBuf};
use std::thread;

use anyhow::{Result, anyhow, ensure};
use indicatif::HumanBytes;
use ps_coordinator::{Consistency, Limits, ParameterServerStats, SimdLevel, default_memory_limit};
use ps_kge::advanced::Plan;
use ps_kge::{Device, Graph, KgeModel, ReadOptions, Settings};

use super::Train;
use crate::flags::{WrongUsage, describe_splits};
use crate::output::{counted, grouped, note, rounded};

const FAMILY_PEOPLE: usize = 2600;
/// A sync step averages one batch per worker, so more workers would leave too few steps per epoch.
const MOST_DEFAULT_SYNC_WORKERS: usize = 4;

pub(super) struct Run {
    pub(super) source: Option<PathBuf>,
    reading: ReadOptions,
    pub(super) graph: Graph,
    pub(super) warnings: Vec<String>,
    pub(super) settings: Settings,
    pub(super) mode: Consistency,
    pub(super) refit: bool,
}

impl Run {
    pub(super) fn new(arguments: &Train, device: Device, plan: Option<&Plan>) -> Result<Self> {
        let (mut options, mut source, mut mode) =
            (arguments.options().device(device), arguments.data.clone(), Consistency::Async);
        if let Some(plan) = plan {
            options.seed = arguments.seed.unwrap_or(plan.seed);
            source = source.or(plan.source.as_ref().map(PathBuf::from));
            mode = crate::commands::train::arguments::mode(&plan.consistency)
                .map_err(|problem| anyhow!("the run's consistency: {problem}"))?;
        }
        let mode = arguments.consistency.unwrap_or(mode);
        let reading = arguments
            .data_options
            .apply_to(plan.map(|plan| plan.reading.clone()).unwrap_or_default());
        ensure!(
            source.is_some() || reading == ReadOptions::default(),
            WrongUsage("the flags for data need DATA".into())
        );
        let graph = match &source {
            Some(path) => Graph::read_with(path, &reading, options.seed)?,
            None => Graph::family(FAMILY_PEOPLE, options.seed),
        };
        if mode.is_sync() && plan.is_none() {
            // With a single worker each step is one batch, which lets the tables stay on the GPU.
            let most = if options.device.is_gpu() { 1 } else { MOST_DEFAULT_SYNC_WORKERS };
            options
                .workers
                .get_or_insert(thread::available_parallelism().map_or(1, NonZero::get).min(most));
        }
        // Defaults sized for GPU-resident tables would be far too slow if each batch's rows had to cross the bus.
        let streams = arguments.server.is_some() || (mode.is_sync() && options.workers > Some(1));
        let settings = match plan {
            Some(plan) => plan.resume(&graph, &options, &mode.to_string())?,
            None if streams => Settings::choose_portable(&graph, &options)?,
            None => Settings::choose(&graph, &options)?,
        };
        // The generated graph's held-out triples are inferable by design, so leakage warnings would mislead.
        let warnings = if source.is_some() { graph.warnings(&graph.audit()) } else { Vec::new() };
        let refit = arguments.refit || plan.is_some_and(|plan| plan.refit);
        Ok(Self { source, reading, graph, warnings, settings, mode, refit })
    }

    /// The limits of a server in this process. It leaves room for the weights that validation and saving hold, and keeps
    /// what then does not fit on disk.
    pub(super) fn server_limits(&self) -> Result<Limits> {
        let weights = self.settings.weight_bytes(&self.graph) * (1 + u64::from(self.refit));
        let (whole, mut limits) = (default_memory_limit(), Limits::default());
        limits.memory_bytes = whole.saturating_sub(weights / 3 * 2);
        ensure!(
            limits.memory_bytes >= whole / 8,
            "the model's weights take {}, and must fit in memory, which has room for {}; lower --dim",
            HumanBytes(weights),
            HumanBytes(whole / 16 * 21)
        );
        Ok(limits)
    }

    pub(super) fn title(&self) -> String {
        self.source
            .as_ref()
            .map_or("a generated family graph".into(), |path| path.display().to_string())
    }

    pub(super) fn plan(&self) -> Result<Plan> {
        let source = self.source.as_ref().map(path::absolute).transpose()?;
        let source = source.map(|path| path.to_string_lossy().into());
        let mut plan = Plan::new(&self.graph, &self.settings, source, self.mode.to_string());
        (plan.reading, plan.refit) = (self.reading.clone(), self.refit);
        plan.reading.nodes = self.reading.nodes.as_ref().map(path::absolute).transpose()?;
        Ok(plan)
    }

    /// Prints a summary of the data and the chosen settings before training starts.
    pub(super) fn announce(
        &self,
        server: &ParameterServerStats,
        addresses: Option<&str>,
        folder: &Path,
    ) {
        let Self { graph, settings, .. } = self;
        let KgeModel { kind, loss, dim, negatives, relation_weight, .. } = settings.model;
        note!(
            "graph     {}: {} entities, {}",
            self.title(),
            grouped(settings.model.entities),
            counted(graph.labels().relations.len() as u64, "relation")
        );
        if let Some((file, [head, relation, tail])) =
            graph.reading().files.first().and_then(|file| Some((file, file.sample.first()?)))
        {
            note!(
                "read as   {}\nfirst     {head:?}  {relation:?}  {tail:?}",
                file.format.join(", ")
            );
        }
        note!("triples   {}", describe_splits(graph));
        let valid = graph.targeted(graph.valid()).len();
        let ranked = settings.validation_triples(graph);
        let targets: Vec<_> = graph.targets().collect();
        if !targets.is_empty() {
            note!(
                "target    {}: {} valid, {} test",
                targets.join(", "),
                grouped(valid),
                grouped(graph.targeted(graph.test()).len())
            );
        }
        let tuning = if settings.tunes_regularization { " at first" } else { "" };
        let relations = if relation_weight > 0.0 {
            format!(", relation weight {relation_weight}")
        } else {
            String::new()
        };
        note!(
            "model     {kind}, dim {dim}, loss {loss}{relations}, negatives {negatives}, regularization {}{tuning}",
            rounded(settings.model.regularization)
        );
        let epochs = settings
            .epochs
            .map_or("until validation stops improving".into(), |epochs| counted(epochs, "epoch"));
        let limit = settings
            .epoch_limit
            .map(|epochs| format!(", for at most {}", counted(epochs, "epoch")))
            .unwrap_or_default();
        let sampled = if ranked < valid {
            format!("; validation is on a sample of {} triples", grouped(ranked))
        } else {
            String::new()
        };
        note!(
            "training  batch size {}, lr {}, {epochs}{limit}{sampled}",
            settings.batch_size,
            settings.model.learning_rate
        );
        note!(
            "server    {}, workers {}, shards {}, {}{}, {}",
            server.consistency,
            settings.workers,
            server.shards,
            addresses.map(|addresses| format!("{addresses}, ")).unwrap_or_default(),
            settings.device.name(),
            SimdLevel::best()
        );
        let resumed = if server.version > 0 {
            format!(", resumed after {}", counted(server.version, "step"))
        } else {
            String::new()
        };
        note!("output    {}{resumed}", folder.display());
        self.warnings.iter().for_each(|warning| note!("warning: {warning}"));
        note!();
    }
}
