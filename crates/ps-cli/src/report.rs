//! What `train` prints at the end.

use std::path::Path;

use ps_coordinator::{ParameterServerStats, SimdLevel};
use ps_kge::{Graph, Metrics, Settings, Trained};
use serde_json::{Value, json};

use crate::console::{counted, grouped, rounded};
use crate::results;

pub(crate) struct Report<'a> {
    pub(crate) is_generated: bool,
    pub(crate) graph: Graph,
    pub(crate) settings: Settings,
    pub(crate) trained: Trained,
    pub(crate) test: Option<Metrics>,
    pub(crate) stats: ParameterServerStats,
    pub(crate) device: String,
    pub(crate) folder: &'a Path,
}

impl Report<'_> {
    fn triples_per_second(&self) -> f64 {
        self.trained.examples as f64 / 2.0 / self.trained.train_time.as_secs_f64()
    }

    pub(crate) fn text(&self) -> String {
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
        if self.is_generated {
            sections.push(results::predictions(graph, &trained.embeddings));
        }
        sections.join("\n\n")
    }

    pub(crate) fn json(&self) -> Value {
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
