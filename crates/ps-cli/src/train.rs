//! `paramserve train`.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use ps_coordinator::{Consistency, ParameterServer, ParameterServerStats, SimdLevel};
use ps_kge::{ComplEx, Graph, Metrics, Settings, Trained};
use serde_json::{Value, json};

use crate::arguments::{Mode, ModelName, Train};
use crate::console::{counted, grouped, note, print, rounded};
use crate::progress::Progress;
use crate::run_folder::RunFolder;
use crate::{devices, results};

const FAMILY_PEOPLE: usize = 2600;

pub(crate) fn run(arguments: &Train) -> Result<()> {
    let options = arguments.options();
    options.check()?;
    let device = arguments.device.open()?;
    let folder = RunFolder::claim(arguments.out.as_deref())?;
    let graph = match &arguments.data {
        Some(path) => Graph::read(path, options.seed)?,
        None => Graph::family(FAMILY_PEOPLE, options.seed),
    };
    let settings = Settings::choose(&graph, &options)?;

    let consistency = match arguments.consistency {
        Mode::Async => Consistency::Async,
        Mode::Bounded(steps) => Consistency::Bounded(steps),
        Mode::Sync => Consistency::sync(settings.workers),
    };
    let mut builder = ParameterServer::builder().consistency(consistency).device(device.clone());
    if let Some(shards) = arguments.shards {
        builder = builder.shards(shards);
    }
    let server = Arc::new(builder.start()?);
    let device = devices::name(&device);
    announce(arguments, &graph, &settings, &server.stats()?, &device, folder.path());

    let progress = Mutex::new(Progress::new(graph.train().len(), settings.epochs));
    let trained =
        ps_kge::train(server.clone(), &graph, &settings, move |event| progress.lock().show(event))?;
    folder.save(&graph, &trained.embeddings)?;

    let test = trained.embeddings.evaluate(&graph);
    let report = Report {
        arguments,
        graph,
        settings,
        trained,
        test,
        stats: server.stats()?,
        device,
        folder: folder.path(),
    };
    if arguments.json { print(report.json()) } else { print(report.text()) }
}

/// Says what was read and what was chosen.
fn announce(
    arguments: &Train,
    graph: &Graph,
    settings: &Settings,
    server: &ParameterServerStats,
    device: &str,
    folder: &Path,
) {
    let source = arguments
        .data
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
    note!("output    {}", folder.display());
    let unseen = graph.unseen_in_test();
    if unseen > 0 {
        note!(
            "warning: {} test triples have an entity that no training triple has; they are ranked too",
            grouped(unseen)
        );
    }
    note!();
}

struct Report<'a> {
    arguments: &'a Train,
    graph: Graph,
    settings: Settings,
    trained: Trained,
    test: Option<Metrics>,
    stats: ParameterServerStats,
    device: String,
    folder: &'a Path,
}

impl Report<'_> {
    fn triples_per_second(&self) -> f64 {
        self.graph.train().len() as f64 * self.trained.epochs as f64
            / self.trained.train_time.as_secs_f64()
    }

    fn text(&self) -> String {
        let Self { graph, trained, .. } = self;
        let mut sections = vec![match (self.test, trained.untrained) {
            (Some(test), Some(untrained)) => format!(
                "\nFiltered ranking of {} test triples\n{}",
                grouped(test.triples),
                results::scores(&[("trained", test), ("untrained", untrained)])
            ),
            _ => "\nNo triple could be spared for testing, so the model has no score.".into(),
        }];
        sections.push(format!(
            "Trained {} in {:.1} s: {} triples/s, mean staleness {:.1}.\nSaved epoch {}, with regularization {}, in {}",
            counted(trained.epochs, "epoch"),
            trained.train_time.as_secs_f64(),
            grouped(self.triples_per_second() as usize),
            self.stats.avg_staleness,
            trained.best_epoch,
            rounded(trained.regularization),
            self.folder.display()
        ));
        if self.arguments.data.is_none() {
            sections.push(results::predictions(graph, &trained.embeddings));
        }
        sections.join("\n\n")
    }

    fn json(&self) -> Value {
        let Self { settings, trained, stats, .. } = self;
        json!({
            "test": self.test,
            "untrained": trained.untrained,
            "valid_mrr": trained.valid_mrr,
            "epochs": trained.epochs,
            "best_epoch": trained.best_epoch,
            "train_seconds": trained.train_time.as_secs_f64(),
            "triples_per_second": self.triples_per_second(),
            "avg_staleness": stats.avg_staleness,
            "device": self.device,
            "simd": SimdLevel::best().name(),
            "out": self.folder.to_string_lossy(),
            "settings": {
                "model": "complex",
                "dim": settings.model.dim,
                "negatives": match settings.model.negatives {
                    ps_kge::Negatives::All => json!("all"),
                    ps_kge::Negatives::Sampled(count) => json!(count),
                },
                "batch_size": settings.batch_size,
                "lr": settings.model.learning_rate,
                "regularization": trained.regularization,
                "seed": settings.model.seed,
                "workers": settings.workers,
                "shards": stats.shards,
                "consistency": stats.consistency.to_string(),
            },
        })
    }
}
