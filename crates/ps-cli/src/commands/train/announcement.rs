//! Says what a run has read and chosen, before it trains.

use std::path::Path;

use ps_coordinator::{ParameterServerStats, SimdLevel};
use ps_kge::KgeModel;

use super::run::{Earlier, Run};
use crate::flags::describe_splits;
use crate::output::{counted, grouped, rounded};
use crate::signals::Host;

impl Run {
    /// Prints a summary of the data and the chosen settings before training starts.
    pub(super) fn announce(
        &self,
        server: &ParameterServerStats,
        addresses: Option<&str>,
        folder: &Path,
        host: &Host,
    ) {
        let Self { graph, settings, .. } = self;
        host.note(format_args!(
            "graph     {}: {} entities, {}",
            self.title(),
            grouped(settings.model.entities),
            counted(graph.labels().relations.len() as u64, "relation")
        ));
        if let Some((file, [head, relation, tail])) =
            graph.reading().files.first().and_then(|file| Some((file, file.sample.first()?)))
        {
            host.note(format_args!(
                "read as   {}\nfirst     {head:?}  {relation:?}  {tail:?}",
                file.format.join(", ")
            ));
        }
        host.note(format_args!("triples   {}", describe_splits(graph)));
        let valid = graph.targeted(graph.valid()).len();
        let ranked = settings.validation_triples(graph);
        let targets: Vec<_> = graph.targets().collect();
        if !targets.is_empty() {
            host.note(format_args!(
                "target    {}: {} valid, {} test",
                targets.join(", "),
                grouped(valid),
                grouped(graph.targeted(graph.test()).len())
            ));
        }
        self.announce_model(host);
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
        host.note(format_args!(
            "training  batch size {}, lr {}, {epochs}{limit}{sampled}",
            settings.batch_size,
            rounded(settings.model.learning_rate)
        ));
        host.note(format_args!(
            "server    {}, workers {}, shards {}, {}{}, {}",
            server.consistency,
            settings.workers,
            server.shards,
            addresses.map(|addresses| format!("{addresses}, ")).unwrap_or_default(),
            settings.device.name(),
            SimdLevel::best()
        ));
        let resumed = if server.version > 0 {
            format!(", resumed after {}", counted(server.version, "step"))
        } else {
            String::new()
        };
        host.note(format_args!("output    {}{resumed}", folder.display()));
        self.warnings.iter().for_each(|warning| host.note(format_args!("warning: {warning}")));
        host.note("");
    }

    fn announce_model(&self, host: &Host) {
        let settings = &self.settings;
        let KgeModel { kind, loss, dim, negatives, relation_weight, .. } = settings.model;
        let tuning = if settings.tunes_regularization { " at first" } else { "" };
        let relations = if relation_weight > 0.0 {
            format!(", relation weight {relation_weight}")
        } else {
            String::new()
        };
        host.note(format_args!(
            "model     {kind}, dim {dim}, loss {loss}{relations}, negatives {negatives}, regularization {}{tuning}",
            rounded(settings.model.regularization)
        ));
        if let Some(Earlier { folder, .. }) = &self.earlier {
            host.note(format_args!("from      {}", folder.display()));
        }
        match self.members {
            None => host.note("ensemble  as many models as are cheap, once the first is trained"),
            Some(1) => {}
            Some(members) => host.note(format_args!("ensemble  {members} models")),
        }
    }
}
