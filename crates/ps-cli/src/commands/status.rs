//! `paramserve status`: prints the tables, workers and counters of running servers.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use ps_coordinator::{
    Layout, Optimizer, ParameterServerStats, ReplicaStats, ReplicationStats, RoundRecord,
    ServerRole, TableStats, WorkerStats,
};
use ps_worker::{Client, Connection, Error, Router};
use serde_json::{Value, json};

use crate::flags::Credentials;
use crate::output::{aligned, counted, print};

const ROUNDS_SHOWN: usize = 5;

#[derive(Debug, clap::Args)]
pub(crate) struct Status {
    /// The server's address, or the comma-separated addresses of all servers that share a model. With `|` between a
    /// primary and its standbys, whichever leads
    #[arg(value_name = "HOST:PORT[,...]")]
    server: String,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    credentials: Credentials,
}

pub(crate) fn run(Status { server, json, credentials }: &Status) -> Result<()> {
    let servers: Vec<_> = server
        .split(',')
        .map(str::trim)
        .map(|address| {
            let remote = credentials.connect_one(address, Duration::ZERO).map(Arc::new);
            (address, remote.and_then(|remote| Ok((stats_of(remote.clone())?, remote))))
        })
        .collect();
    let up = servers.iter().filter(|(_, found)| found.is_ok()).count();
    if up > 0 && up < servers.len() {
        let each =
            servers.into_iter().map(|(address, found)| (address, found.map(|(stats, _)| stats)));
        return print_each(each, *json);
    }
    let servers = servers
        .into_iter()
        .map(|(address, found)| Ok((address, found?)))
        .collect::<Result<Vec<_>>>()?;
    let router = Router::new(servers.iter().map(|(_, (_, remote))| remote.clone()));
    let each = || servers.iter().map(|(address, (stats, _))| (*address, Ok(stats.clone())));
    match router {
        Err(Error::OutOfStep { .. }) => print_each(each(), *json)?,
        Err(Error::Behind { .. }) => return print_each(each(), *json),
        _ => {}
    }
    let mut stats = stats_of(router?)?;
    if *json {
        return print(serde_json::to_string(&stats)?);
    }
    match stats.place.filter(|place| !place.is_alone()) {
        Some(place) if server.contains(',') => {
            print(format_args!("a group of {} servers", place.count))?;
            stats.replication = None;
            for (address, (own, _)) in &servers {
                own.replication
                    .as_ref()
                    .map_or(Ok(()), |own| print(format_args!("{address}: {}", roles(own))))?;
            }
        }
        Some(place) => print(place)?,
        None => {}
    }
    print(text(&stats)?)
}

fn stats_of(server: impl Connection + 'static) -> Result<ParameterServerStats> {
    Ok(Client::builder(server).timeout(Duration::from_secs(10)).reader()?.stats()?)
}

/// Prints each server separately. Used when some are down or out of step, so that the whole model cannot be described.
fn print_each<'a>(
    servers: impl Iterator<Item = (&'a str, Result<ParameterServerStats>)>,
    is_json: bool,
) -> Result<()> {
    if is_json {
        let entry = |(address, found): (_, Result<_>)| match found {
            Ok(stats) => json!({ "address": address, "stats": stats }),
            Err(error) => json!({ "address": address, "error": format!("{error:#}") }),
        };
        return print(json!({ "servers": servers.map(entry).collect::<Value>() }));
    }
    let section = |(address, found): (_, Result<_>)| match found {
        Ok(stats) => Ok(format!("{address} is up: {}", text(&stats)?)),
        Err(error) => Ok(format!("{address} is down: {error:#}")),
    };
    print(servers.map(section).collect::<Result<Vec<_>>>()?.join("\n\n"))
}

fn text(stats: &ParameterServerStats) -> Result<String> {
    let mut text = format!(
        "step {}, {}, {}, {} of tables\n",
        HumanCount(stats.version),
        stats.consistency,
        counted(stats.shards as u64, "shard"),
        HumanBytes(stats.memory_bytes)
    );
    let [applied, refused, pulls] =
        [stats.gradients_applied, stats.gradients_refused, stats.weights_pulled].map(HumanCount);
    write!(
        text,
        "pushes: {applied} applied, {refused} refused; pulls: {pulls}; staleness: mean {:.1}, worst {}",
        stats.avg_staleness,
        stats.staleness.max()
    )?;
    if let Some(waiting) = stats
        .waiting_for
        .as_ref()
        .filter(|waiting| waiting.workers.len() + waiting.unjoined + waiting.unleased > 0)
    {
        let held_up: Vec<_> = waiting.held_up.iter().map(|worker| format!("{worker:?}")).collect();
        write!(text, "\nstep {} is waiting for {waiting}", waiting.step)?;
        if !held_up.is_empty() {
            write!(text, ", which holds up {}", held_up.join(", "))?;
        }
    }
    stats
        .replication
        .iter()
        .try_for_each(|replication| write!(text, "\n{}", roles(replication)))?;
    if !stats.tables.is_empty() {
        let titles = ["table", "holds", "optimizer", "version", "diverged"];
        write!(text, "\n\n{}", aligned(titles, stats.tables.iter().map(table_row)))?;
    }
    if stats.tables.iter().any(has_policy_or_spills) {
        let titles = ["table", "admitted", "evicted", "expired early", "on disk", "hit rate"];
        let rows = stats.tables.iter().filter(|table| has_policy_or_spills(table)).map(growth_row);
        write!(text, "\n\n{}", aligned(titles, rows))?;
    }
    if !stats.rounds.is_empty() {
        let titles = ["round", "updates", "left out", "sat out", "missing", "refused", "metrics"];
        let latest = &stats.rounds[stats.rounds.len().saturating_sub(ROUNDS_SHOWN)..];
        write!(text, "\n\n{}", aligned(titles, latest.iter().map(round_row)))?;
    }
    if !stats.workers.is_empty() {
        let titles =
            ["worker", "state", "clock", "pushes", "refused", "staleness", "waited", "last heard"];
        write!(text, "\n\n{}", aligned(titles, stats.workers.iter().map(worker_row)))?;
    }
    Ok(text)
}

/// A line on the server's own role, and one for each of its replicas.
fn roles(stats: &ReplicationStats) -> String {
    let (primary, term) = (stats.primary.as_deref().unwrap_or("no server"), stats.term);
    let lag = format!(
        "{} and {:.1} s behind",
        counted(stats.lag_records, "record"),
        stats.lag.as_secs_f64()
    );
    let own = match stats.role {
        ServerRole::Reader => format!("read replica of {primary}, term {term}, {lag}"),
        ServerRole::Standby if stats.is_in_step => {
            format!("standby of {primary}, term {term}, in step, {lag}")
        }
        ServerRole::Standby => format!("standby of {primary}, term {term}, NOT in step, {lag}"),
        ServerRole::Fenced => format!("former primary of term {term}, replaced by {primary}"),
        role => format!("{role}, term {term}"),
    };
    let replica = |replica: &ReplicaStats| {
        let role = match (replica.is_awaited, replica.is_standby) {
            (true, _) if replica.last_heard.as_secs() > 0 => "WAITING for the silent standby",
            (false, true) if replica.last_heard.as_secs() > 0 => "silent standby, not waited for,",
            (true, _) => "standby",
            (false, true) => "standby, catching up,",
            (false, false) => "read replica",
        };
        let (lag, heard) =
            (counted(replica.lag_records, "record"), replica.last_heard.as_secs_f64());
        format!("\n  {role} {}: {lag} behind, last heard {heard:.1} s ago", replica.address)
    };
    let problem = stats.problem.iter().map(|problem| format!("\n  it {problem}"));
    [own].into_iter().chain(problem).chain(stats.replicas.iter().map(replica)).collect()
}

fn round_row(round: &RoundRecord) -> [String; 7] {
    let RoundRecord { updates, left_out, sat_out, missing, refused, metrics, evaluation, .. } =
        round;
    let figures =
        [("", &**metrics), ("global ", evaluation)].into_iter().flat_map(|(kind, metrics)| {
            metrics
                .iter()
                .map(move |(name, value)| format!("{kind}{} {value:.4}", name.escape_debug()))
        });
    let [updates, left_out, sat_out, missing, refused] =
        [*updates, left_out.len(), sat_out.len(), missing.len(), refused.len()]
            .map(|count| count.to_string());
    [
        round.round.to_string(),
        updates,
        left_out,
        sat_out,
        missing,
        refused,
        figures.collect::<Vec<_>>().join(", "),
    ]
}

fn table_row(table: &TableStats) -> [String; 5] {
    let TableStats { name, layout, optimizer, version, rows, diverged, .. } = table;
    let holds = match layout {
        Layout::Rows { .. } => format!("{} {layout}", HumanCount(*rows)),
        _ => layout.to_string(),
    };
    let optimizer = optimizer.as_ref().map_or("", Optimizer::name);
    [name.to_string(), holds, optimizer.into(), version.to_string(), diverged.to_string()]
}

fn has_policy_or_spills(table: &TableStats) -> bool {
    table.options.admit_after.or(table.options.max_rows).is_some()
        || table.expired_early + table.disk_bytes + table.disk_reads > 0
}

fn growth_row(table: &TableStats) -> [String; 6] {
    let [admitted, evicted, expired_early] = [table.admitted, table.evicted, table.expired_early]
        .map(|rows| HumanCount(rows).to_string());
    let (disk, rate) = (HumanBytes(table.disk_bytes), 100.0 * table.hit_rate);
    [
        table.name.to_string(),
        admitted,
        evicted,
        expired_early,
        disk.to_string(),
        format!("{rate:.1}%"),
    ]
}

fn worker_row(worker: &WorkerStats) -> [String; 8] {
    [
        worker.worker.to_string(),
        format!("{:?}", worker.presence).to_lowercase(),
        worker.clock.to_string(),
        worker.pushes.to_string(),
        worker.refusals.values().sum::<u64>().to_string(),
        format!("{:.1}", worker.staleness.mean()),
        format!("{:.1} s", worker.waited.as_secs_f64()),
        format!("{:.1} s ago", worker.last_heard.as_secs_f64()),
    ]
}
