// Asks for the statistics each second. Names come from clients, so they are only ever set as text.
"use strict";

const MOST_POINTS = 120;
const series = { pushes: [], staleness: [], memory: [], lag: [] };
let previous = null;

const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
const length = (duration) => duration.secs + duration.nanos / 1e9;
const seconds = (duration) => `${number(length(duration))} s`;
const variant = (value) => (typeof value === "string" ? [value, null] : Object.entries(value)[0]);

function plot(name, value) {
  const points = series[name];
  points.push(value);
  points.splice(0, points.length - MOST_POINTS);
  const top = Math.max(...points) || 1;
  const line = points.map((y, x) => `${(100 * x) / Math.max(points.length - 1, 1)},${100 - (95 * y) / top}`);
  document.querySelector(`#${name} polyline`).setAttribute("points", line.join(" "));
  document.querySelector(`#${name} b`).textContent = number(value);
}

function fill(id, rows) {
  const body = document.getElementById(id);
  body.replaceChildren();
  for (const { cells, isAwaited } of rows) {
    const row = body.insertRow();
    row.className = isAwaited ? "awaited" : "";
    cells.forEach((cell) => (row.insertCell().textContent = cell));
  }
}

function holds({ layout, rows }) {
  const [kind, form] = variant(layout);
  return kind === "rows" ? `${number(rows)} rows of ${form.width}` : `${kind} ${form.dtype} [${form.shape.join(", ")}]`;
}

function showReplication(replication) {
  const { role, term, primary, problem, replicas = [], ...own } = replication ?? {};
  const isReplica = role === "standby" || role === "reader";
  const lines = {
    primary: "Primary",
    fenced: `Former primary, replaced by ${primary ?? "another server"}`,
    reader: `Read replica of ${primary}`,
    standby: `Standby of ${primary ?? "no server"}, ${own.is_in_step ? "in step" : "not in step"}`,
  };
  const lag = isReplica ? ` ${number(own.lag_records)} records and ${seconds(own.lag)} behind.` : "";
  const textContent = `${lines[role]}, term ${term}.${lag}${problem ? ` It ${problem}.` : ""}`;
  Object.assign(document.getElementById("role"), { hidden: !role, textContent, className: problem ? "lost" : "" });
  document.getElementById("lag").hidden = !isReplica;
  if (isReplica) plot("lag", length(own.lag));
  document.getElementById("followers").hidden = !replicas.length;
  fill("replicas", replicas.map((replica) => ({
    isAwaited: replica.is_awaited && length(replica.last_heard) > 1,
    cells: [
      replica.address,
      replica.is_awaited ? "standby" : replica.is_standby ? "standby, catching up" : "reader",
      number(replica.lag_records),
      `${seconds(replica.last_heard)} ago`,
    ],
  })));
}

function show(stats, time) {
  // A step that is merely in progress holds up nobody, and then no worker is named.
  const { workers = [], unjoined, unleased, held_up: heldUp = [] } = stats.waiting_for ?? {};
  const awaited = heldUp.length ? workers.map((absent) => absent.worker) : [];
  const missing = [...awaited];
  if (unjoined) missing.push(`${unjoined} more to join`);
  if (unleased && heldUp.length) missing.push(`${unleased} tasks that nobody has leased`);
  const who = heldUp.length ? `${heldUp.join(", ")} ${heldUp.length > 1 ? "are" : "is"} waiting` : "Waiting";
  const wait = missing.length ? ` ${who} for ${missing.join(", ")}.` : "";
  const state = `Step ${number(stats.version)}, ${variant(stats.consistency)[0]}, ${stats.shards} shards.${wait}`;
  Object.assign(document.getElementById("state"), { textContent: state, className: "" });

  if (previous?.stats.epoch === stats.epoch) {
    const pushes = stats.gradients_applied - previous.stats.gradients_applied;
    plot("pushes", (1000 * pushes) / (time - previous.time));
    plot("staleness", pushes ? (stats.staleness.sum - previous.stats.staleness.sum) / pushes : 0);
  }
  plot("memory", stats.memory_bytes / 2 ** 20);
  previous = { stats, time };
  showReplication(stats.replication);

  fill("workers", stats.workers.map((worker) => ({
    isAwaited: awaited.includes(worker.worker),
    cells: [
      worker.worker,
      worker.presence,
      number(worker.clock),
      number(worker.pushes),
      number(Object.values(worker.refusals).reduce((sum, count) => sum + count, 0)),
      number(worker.staleness.max),
      seconds(worker.waited),
      `${seconds(worker.last_heard)} ago`,
    ],
  })));
  fill("tables", stats.tables.map((table) => ({
    cells: [table.name, holds(table), table.optimizer ? variant(table.optimizer)[0] : "", number(table.version.count), number(table.diverged)],
  })));
}

async function refresh() {
  try {
    const response = await fetch(`${location.origin}${location.pathname}stats.json`, { signal: AbortSignal.timeout(15000) });
    if (!response.ok) throw new Error(await response.text());
    show(await response.json(), performance.now());
  } catch (error) {
    Object.assign(document.getElementById("state"), { textContent: `No answer: ${error.message}`, className: "lost" });
  }
  setTimeout(refresh, 1000);
}

refresh();
