//! Writes a self-contained HTML report of a training run.

use std::fmt::{self, Display};
use std::path::Path;

use ps_core::ParameterServerStats;

use super::SavedModel;
use super::html::{Escaped, decimal, table};
use super::svg::{Plot, Series};
use crate::base::{Existing, Result, write};
use crate::eval::{Classification, Evaluation, RelationScores};
use crate::train::{EpochRecord, Settings, Trained};

/// The contents of `report.html`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Report<'a> {
    /// The name of the dataset.
    pub title: &'a str,
    /// The model that was saved.
    pub model: &'a SavedModel,
    /// The settings that the model was trained with.
    pub settings: &'a Settings,
    /// For an ensemble, the settings of its further members.
    pub members: Option<&'a Settings>,
    /// The result and history of training, which for an ensemble are those of its first model.
    pub trained: &'a Trained,
    /// The model's test score, if there were test triples.
    pub test: Option<&'a Evaluation>,
    /// How the probabilities held on the test split, from [`Calibration::check`](crate::Calibration::check).
    pub reliability: Option<&'a Classification>,
    /// The server's statistics at the end of training.
    pub stats: &'a ParameterServerStats,
    /// Warnings about the dataset.
    pub warnings: &'a [String],
}

impl<'a> Report<'a> {
    /// A report with no held-out score and no warnings.
    pub fn new(
        title: &'a str,
        model: &'a SavedModel,
        settings: &'a Settings,
        trained: &'a Trained,
        stats: &'a ParameterServerStats,
    ) -> Self {
        Self {
            title,
            model,
            settings,
            trained,
            members: None,
            test: None,
            reliability: None,
            stats,
            warnings: &[],
        }
    }

    /// Writes `report.html` into `folder`, replacing any earlier report.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        write(folder.as_ref(), "report.html", self.to_string().as_bytes(), Existing::Replace)
    }

    fn curves(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let curve = |title, value: fn(&EpochRecord) -> Option<f64>| {
            let trial = |epochs: &[EpochRecord]| Series {
                name: format!("regularization {:.2e}", epochs[0].regularization),
                points: epochs
                    .iter()
                    .filter_map(|record| Some((record.epoch as f64, value(record)?, None)))
                    .collect(),
            };
            let trials = self.trained.history.chunk_by(|before, after| after.epoch > before.epoch);
            Plot::lines(title, "epoch", trials.map(trial).collect())
        };
        write!(
            f,
            "{}{}",
            curve("Training loss", |record| record.loss),
            curve("Validation MRR", |record| record.valid_mrr)
        )
    }

    fn settings(&self) -> impl Iterator<Item = [String; 2]> {
        let (Settings { model, batch_size, workers, .. }, graph, trained) =
            (self.settings, &self.model.graph, self.trained);
        let [train, valid, test] = [graph.train(), graph.valid(), graph.test()].map(<[_]>::len);
        let targets: Vec<_> = graph.targets().collect();
        let rows = [
            (
                "Graph",
                format!(
                    "{} entities, {} relations",
                    model.entities,
                    graph.labels().relations.len()
                ),
            ),
            ("Triples", format!("{train} train, {valid} valid, {test} test")),
            (
                "Scored on",
                if targets.is_empty() { "all relations".into() } else { targets.join(", ") },
            ),
            ("Validated on", format!("{} triples", self.settings.validation_triples(graph))),
            ("Model", format!("{}, dim {}", model.kind, model.dim)),
            ("Ensemble", self.ensemble()),
            ("Loss", format!("{}, negatives {}", model.loss, model.negatives)),
            ("Relation weight", model.relation_weight.to_string()),
            ("Device", self.settings.device.name()),
            (
                "Steps",
                format!("batch size {batch_size}, lr {}, seed {}", model.learning_rate, model.seed),
            ),
            (
                "Kept",
                format!(
                    "epoch {}, regularization {:.2e}",
                    trained.best_epoch, trained.regularization
                ),
            ),
            (
                "Server",
                format!(
                    "{}, workers {workers}, shards {}",
                    self.stats.consistency, self.stats.shards
                ),
            ),
        ];
        rows.into_iter().map(|(name, value)| [name.into(), value])
    }

    fn ensemble(&self) -> String {
        self.members.map_or("no".into(), |Settings { model, epochs, .. }| {
            format!(
                "{} models; after the first, {} epochs with regularization {:.2e}",
                self.model.embeddings.members(),
                epochs.unwrap_or_default(),
                model.regularization
            )
        })
    }

    fn speed(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (trained, staleness) = (self.trained, &self.stats.staleness);
        write!(
            f,
            "<p>Training took {:.1} s, at {:.0} triples a second. Of the first model's {} pushes, the mean was {:.1} versions stale, and the worst {}.</p>",
            trained.train_time.as_secs_f64(),
            trained.triples_per_second(),
            staleness.count(),
            staleness.mean(),
            staleness.max()
        )?;
        let points = staleness
            .buckets()
            .map(|(staleness, pushes)| (staleness as f64, pushes as f64, None))
            .collect();
        Plot::bars("Pushes by staleness", "versions behind", Series { name: String::new(), points })
            .fmt(f)
    }
}

/// Renders the whole HTML page.
impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = format!("{} on {}", self.settings.model.kind, Escaped(self.title));
        write!(
            f,
            "{}<title>{title}</title></head><body><h1>{title}</h1>",
            include_str!("head.html")
        )?;
        self.warnings.iter().try_for_each(|warning| {
            write!(f, "<p class=warning>Warning: {}</p>", Escaped(warning))
        })?;
        f.write_str("<div class=columns><section>")?;
        self.quality(f)?;
        f.write_str("</section><section>")?;
        self.calibration(f)?;
        f.write_str("</section></div>")?;
        self.predictions(f)?;
        if let Some(test) = self.test {
            let row = |RelationScores { relation, overall, tails_mrr, heads_mrr, baseline_mrr }: &RelationScores| {
                let [mrr, tails, heads, hits, baseline] = [overall.mrr, *tails_mrr, *heads_mrr, overall.hits_at_10, *baseline_mrr].map(decimal);
                [relation.clone(), overall.triples.to_string(), mrr, tails, heads, hits, baseline]
            };
            f.write_str("<h2>By relation</h2>")?;
            table(
                f,
                ["Relation", "Triples", "MRR", "Tails", "Heads", "Hits@10", "Baseline MRR"],
                test.relations.iter().map(row),
            )?;
        }
        f.write_str("<h2>Training</h2><div class=columns>")?;
        self.curves(f)?;
        f.write_str("</div><div class=columns><section class=words><h2>Settings</h2>")?;
        table(f, ["", ""], self.settings())?;
        f.write_str("</section><section><h2>Throughput</h2>")?;
        self.speed(f)?;
        f.write_str("</section></div></body></html>\n")
    }
}
