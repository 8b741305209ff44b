//! Exports the server's statistics as Prometheus metrics.

use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use ps_core::{
    ParameterServerStats, Presence, ReplicaStats, ReplicationStats, ServerRole, TableStats,
    WorkerStats,
};

const VALID: &str = "the metrics have valid and distinct names";

/// Adds one metric with its samples. By Prometheus's convention, a name that ends in `_total` is a counter.
fn register<'a, const N: usize>(
    registry: &Registry,
    (name, help, labels): (&str, &str, [&str; N]),
    samples: impl IntoIterator<Item = ([&'a str; N], f64)>,
) {
    let (options, samples) = (Opts::new(name, help).namespace("paramserve"), samples.into_iter());
    if name.ends_with("_total") {
        let counters = CounterVec::new(options, &labels).expect(VALID);
        samples.for_each(|(labels, value)| counters.with_label_values(&labels).inc_by(value));
        registry.register(Box::new(counters)).expect(VALID);
    } else {
        let gauges = GaugeVec::new(options, &labels).expect(VALID);
        samples.for_each(|(labels, value)| gauges.with_label_values(&labels).set(value));
        registry.register(Box::new(gauges)).expect(VALID);
    }
}

/// Each scrape has a registry of its own, so dropped tables and forgotten workers leave no stale series.
pub(super) fn render(stats: &ParameterServerStats) -> String {
    let registry = Registry::new();
    let members = stats.workers.iter().filter(|worker| worker.presence == Presence::Member).count();
    let staleness = (stats.avg_staleness * stats.gradients_applied as f64).round() as u64;
    let server =
        |name, help, value: u64| register(&registry, (name, help, []), [([], value as f64)]);
    server("step", "The global step.", stats.version);
    server("pushes_applied_total", "The pushes applied.", stats.gradients_applied);
    server("pushes_refused_total", "The pushes refused.", stats.gradients_refused);
    server("pulls_total", "The pulls served.", stats.weights_pulled);
    server(
        "pushed_bytes_total",
        "The bytes of applied pushes, as they travelled.",
        stats.bytes_pushed,
    );
    server("saved_bytes_total", "The bytes that compression has saved.", stats.bytes_saved);
    server("staleness_total", "The sum of the staleness of the applied pushes.", staleness);
    server("staleness_max", "The largest staleness of an applied push.", stats.staleness.max());
    server("memory_bytes", "The memory of the tables.", stats.memory_bytes);
    server("members", "The workers who have joined.", members as u64);

    let per_table = |name, help, value: fn(&TableStats) -> u64| {
        let samples = stats.tables.iter().map(|table| ([table.name.as_str()], value(table) as f64));
        register(&registry, (name, help, ["table"]), samples);
    };
    per_table("table_version", "The table's version.", |table| table.version.count());
    per_table("table_rows", "The rows stored.", |table| table.rows);
    per_table(
        "table_diverged",
        "The rows that have diverged, or the times that a tensor's weight has.",
        |table| table.diverged,
    );
    per_table("table_admitted_total", "The rows that pushes have stored.", |table| table.admitted);
    per_table("table_evicted_total", "The rows evicted for max_rows.", |table| table.evicted);
    per_table("table_expired_early_total", "The rows that left a full server early.", |table| {
        table.expired_early
    });
    per_table("table_memory_hits_total", "The uses of rows found in memory.", |table| {
        table.memory_hits
    });
    per_table("table_disk_reads_total", "The uses of rows read from disk.", |table| {
        table.disk_reads
    });
    per_table("table_disk_bytes", "The bytes of the rows on disk.", |table| table.disk_bytes);
    let hit_rate = ("table_hit_rate", "The share of uses that found the row in memory.", ["table"]);
    let rates = stats.tables.iter().map(|table| ([table.name.as_str()], table.hit_rate));
    register(&registry, hit_rate, rates);

    let per_worker = |name, help, value: fn(&WorkerStats) -> f64| {
        let samples = stats.workers.iter().map(|worker| ([worker.worker.as_str()], value(worker)));
        register(&registry, (name, help, ["worker"]), samples);
    };
    per_worker("worker_pushes_total", "Its pushes that were applied.", |worker| {
        worker.pushes as f64
    });
    per_worker("worker_refusals_total", "Its pushes that were refused.", |worker| {
        worker.refusals.values().sum::<u64>() as f64
    });
    per_worker("worker_waited_seconds_total", "Its time on hold for others.", |worker| {
        worker.waited.as_secs_f64()
    });
    per_worker("worker_silent_seconds", "How long ago it was last heard.", |worker| {
        worker.last_heard.as_secs_f64()
    });
    let holding_up = stats.waiting_for.iter().filter(|waiting| !waiting.held_up.is_empty());
    let missing = holding_up.flat_map(|waiting| &waiting.workers);
    let awaited = ("worker_awaited", "1 for each worker that is holding up another.", ["worker"]);
    register(&registry, awaited, missing.map(|absent| ([absent.worker.as_str()], 1.0)));
    stats.replication.iter().for_each(|stats| register_replication(&registry, stats));
    TextEncoder.encode_to_string(&registry.gather()).expect(VALID)
}

fn register_replication(registry: &Registry, stats: &ReplicationStats) {
    let server = |name, help, value: f64| register(registry, (name, help, []), [([], value)]);
    let role = ("role", "1 for the server's role in replication.", ["role"]);
    register(registry, role, [([&*stats.role.to_string()], 1.0)]);
    server("term", "The server's term.", stats.term as f64);
    if stats.role == ServerRole::Standby {
        server("in_step", "1 if this standby can be promoted.", stats.is_in_step.into());
    }
    server("lag_records", "The log records that this replica lacks.", stats.lag_records as f64);
    server("lag_seconds", "How long ago this replica was last current.", stats.lag.as_secs_f64());
    let awaited = stats.replicas.iter().filter(|replica| replica.is_awaited);
    server("standbys", "The standbys that every answer waits for.", awaited.count() as f64);

    let per_replica = |name, help, value: fn(&ReplicaStats) -> f64| {
        let samples = stats.replicas.iter().map(|replica| ([&*replica.address], value(replica)));
        register(registry, (name, help, ["replica"]), samples);
    };
    per_replica("replica_lag_records", "The log records that it lacks.", |one| {
        one.lag_records as f64
    });
    per_replica("replica_silent_seconds", "How long ago it was last heard.", |one| {
        one.last_heard.as_secs_f64()
    });
}
