//! Resolves a run's data and settings from the arguments, falling back to the resumed run and then to the defaults.

use std::num::NonZero;
use std::path::{self, Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::HumanBytes;
use ps_coordinator::{Consistency, Limits, default_memory_limit};
use ps_kge::advanced::Plan;
use ps_kge::{Device, Error, Graph, ReadOptions, SavedModel, Settings};

use super::Train;
use crate::flags::WrongUsage;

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
    /// The size of the ensemble, or `None` for as many models as are cheap.
    pub(super) members: Option<usize>,
    pub(super) earlier: Option<Earlier>,
}

/// The model that a run goes on from.
pub(super) struct Earlier {
    pub(super) folder: PathBuf,
    pub(super) model: SavedModel,
}

impl Earlier {
    fn load(arguments: &Train, plan: Option<&Plan>) -> Result<Option<Self>> {
        let planned = plan.and_then(|plan| plan.from.as_ref());
        ensure!(
            arguments.from.is_none() || plan.is_none() || planned.is_some(),
            "cannot go on with the run: it has started from random weights, not from a model"
        );
        ensure!(
            arguments.from.is_none() || arguments.data.is_some() || plan.is_some(),
            WrongUsage("--from needs DATA, which is the whole graph as it is now".into())
        );
        let Some(folder) = arguments.from.clone().or(planned.map(|(folder, _)| folder.into()))
        else {
            return Ok(None);
        };
        let model = SavedModel::load(&folder).context("cannot load the model to go on from")?;
        ensure!(
            planned.is_none_or(|(_, checksum)| *checksum == model.embeddings.checksum()),
            "cannot go on with the run: it has started from other weights than {} has now",
            folder.display()
        );
        Ok(Some(Self { folder, model }))
    }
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
        let earlier = Earlier::load(arguments, plan)?;
        let earlier_model = earlier.as_ref().map(|earlier| &earlier.model);
        let members = members(arguments, plan, earlier_model)?;
        let (graph, reading) = match &source {
            Some(path) => read(path, reading, plan, earlier_model, options.seed)?,
            None => (Graph::family(FAMILY_PEOPLE, options.seed), reading),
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
        let settings = match (plan, earlier_model) {
            (Some(plan), _) => plan.resume(&graph, &options, &mode.to_string())?,
            (None, Some(earlier)) => earlier.settings_for(&graph, &options)?,
            (None, None) if streams => Settings::choose_portable(&graph, &options)?,
            (None, None) => Settings::choose(&graph, &options)?,
        };
        // The generated graph's held-out triples are inferable by design, so leakage warnings would mislead.
        let warnings = if source.is_some() { graph.warnings(&graph.audit()) } else { Vec::new() };
        let was_refitted = earlier_model.is_some_and(|earlier| earlier.is_refitted);
        let refit = arguments.refit || plan.map_or(was_refitted, |plan| plan.refit);
        Ok(Self { source, reading, graph, warnings, settings, mode, refit, members, earlier })
    }

    /// `settings` with the weights that `member` starts from, if the run goes on from a model.
    pub(super) fn started(
        &self,
        graph: &Graph,
        mut settings: Settings,
        member: usize,
    ) -> Result<Settings> {
        let start = |Earlier { model, .. }: &Earlier| model.start_for(graph, &settings, member);
        settings.start = self.earlier.as_ref().map(start).transpose()?;
        Ok(settings)
    }

    /// The limits of a server in this process. It leaves room for the weights that validation and saving hold, and keeps
    /// what then does not fit on disk.
    pub(super) fn server_limits(&self) -> Result<Limits> {
        // An ensemble is held as its members and as a whole. One of the default size takes at most 1 GiB.
        let members = self.members.unwrap_or(1) as u64;
        let earlier = self
            .earlier
            .as_ref()
            .map_or(0, |earlier| earlier.model.embeddings.members() as u64 + 1);
        let copies = if members > 1 { 2 * members } else { 1 } + u64::from(self.refit) + earlier;
        let weights = self.settings.weight_bytes(&self.graph) * copies;
        let (whole, mut limits) = (default_memory_limit(), Limits::default());
        limits.memory_bytes = whole.saturating_sub(weights / 3 * 2);
        ensure!(
            limits.memory_bytes >= whole / 8,
            "the model's weights take {}, and must fit in memory, which has room for {}; lower --dim{}",
            HumanBytes(weights),
            HumanBytes(whole / 16 * 21),
            if members > 1 { " or --ensemble" } else { "" }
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
        (plan.reading, plan.refit, plan.members) = (self.reading.clone(), self.refit, self.members);
        if let Some(Earlier { folder, model }) = &self.earlier {
            plan.from = Some((
                path::absolute(folder)?.to_string_lossy().into(),
                model.embeddings.checksum(),
            ));
        }
        plan.reading.nodes = self.reading.nodes.as_ref().map(path::absolute).transpose()?;
        Ok(plan)
    }
}

/// Returns the graph, and the options that have read it.
fn read(
    path: &Path,
    mut reading: ReadOptions,
    plan: Option<&Plan>,
    earlier: Option<&SavedModel>,
    seed: u64,
) -> Result<(Graph, ReadOptions), Error> {
    let earlier = earlier.map(SavedModel::trained_graph);
    let graph = match (plan, &earlier) {
        (Some(plan), _) => return plan.reread(path, &reading, earlier.as_deref()),
        (None, Some(earlier)) => {
            if reading.targets.is_empty() {
                reading.targets = earlier.targets().map(String::from).collect();
            }
            Graph::read_after(path, &reading, earlier, seed)?
        }
        (None, None) => Graph::read_with(path, &reading, seed)?,
    };
    Ok((graph, reading))
}

fn members(
    arguments: &Train,
    plan: Option<&Plan>,
    earlier: Option<&SavedModel>,
) -> Result<Option<usize>> {
    let (options, most) =
        (arguments.options(), earlier.map(|earlier| earlier.embeddings.members()));
    let is_shared = arguments.server.is_some();
    let is_single =
        is_shared || options.epochs.is_some() || options.dim.is_some() || arguments.data.is_none();
    let members = match (arguments.ensemble, plan, most) {
        (Some(count), ..) | (None, None, Some(count)) => Some(count),
        (None, Some(plan), _) => plan.members,
        (None, None, None) => is_single.then_some(1),
    };
    ensure!(
        !is_shared || members == Some(1),
        WrongUsage("a server holds one model, so --server allows no --ensemble".into())
    );
    if let Some(most) = most.filter(|&most| members > Some(most)) {
        return Err(WrongUsage(format!(
            "--ensemble can be at most {most}, as in the model to go on from"
        ))
        .into());
    }
    Ok(members)
}
