//! Statistics in Prometheus's text format.

use std::fmt::Write;

use ps_core::{ParameterServerStats, Presence, TableStats, WorkerStats};

#[derive(Default)]
struct Text(String);

impl Text {
    /// By the format's convention, a name that ends in `_total` is a counter.
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ =
            writeln!(self.0, "# HELP paramserve_{name} {help}\n# TYPE paramserve_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(self.0, "paramserve_{name}{labels} {value}");
        }
    }
}

fn label(name: &str, value: &str) -> String {
    format!(
        "{{{name}=\"{}\"}}",
        value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
    )
}

pub(super) fn render(stats: &ParameterServerStats) -> String {
    let mut text = Text::default();
    let members = stats.workers.iter().filter(|worker| worker.presence == Presence::Member).count();
    for (name, help, value) in [
        ("step", "The global step.", stats.version as f64),
        ("pushes_applied_total", "The pushes applied.", stats.gradients_applied as f64),
        ("pushes_refused_total", "The pushes refused.", stats.gradients_refused as f64),
        ("pulls_total", "The pulls served.", stats.weights_pulled as f64),
        (
            "pushed_bytes_total",
            "The bytes of applied pushes, as they travelled.",
            stats.bytes_pushed as f64,
        ),
        ("saved_bytes_total", "The bytes that compression has saved.", stats.bytes_saved as f64),
        (
            "staleness_total",
            "The sum of the staleness of the applied pushes.",
            (stats.avg_staleness * stats.gradients_applied as f64).round(),
        ),
        (
            "staleness_max",
            "The largest staleness of an applied push.",
            stats.staleness.max() as f64,
        ),
        ("memory_bytes", "The memory of the tables.", stats.memory_bytes as f64),
        ("members", "The workers who have joined.", members as f64),
    ] {
        text.family(name, help, [(String::new(), value)]);
    }

    let tables = |value: fn(&TableStats) -> u64| {
        stats
            .tables
            .iter()
            .map(move |table| (label("table", table.name.as_str()), value(table) as f64))
    };
    text.family("table_version", "The table's version.", tables(|table| table.version.count()));
    text.family("table_rows", "The rows stored.", tables(|table| table.rows));
    text.family(
        "table_diverged",
        "The rows that have diverged, or the times that a tensor's weight has.",
        tables(|table| table.diverged),
    );

    let workers = |value: fn(&WorkerStats) -> f64| {
        stats
            .workers
            .iter()
            .map(move |worker| (label("worker", worker.worker.as_str()), value(worker)))
    };
    text.family(
        "worker_pushes_total",
        "Its pushes that were applied.",
        workers(|worker| worker.pushes as f64),
    );
    text.family(
        "worker_refusals_total",
        "Its pushes that were refused.",
        workers(|worker| worker.refusals.values().sum::<u64>() as f64),
    );
    text.family(
        "worker_waited_seconds_total",
        "Its time on hold for others.",
        workers(|worker| worker.waited.as_secs_f64()),
    );
    text.family(
        "worker_silent_seconds",
        "How long ago it was last heard.",
        workers(|worker| worker.last_heard.as_secs_f64()),
    );
    let missing = stats.waiting_for.iter().flat_map(|waiting| &waiting.workers);
    text.family(
        "worker_awaited",
        "1 for each worker whom the step waits for.",
        missing.map(|absent| (label("worker", absent.worker.as_str()), 1.0)),
    );
    text.0
}
