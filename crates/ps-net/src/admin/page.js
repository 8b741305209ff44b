// Asks for the statistics each second. Names come from clients, so they are only ever set as text.
"use strict";

const MOST_POINTS = 120;
const [MOST_CURVES, MOST_ROUNDS, MOST_NAMES] = [65, 10, 5];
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

// `points` are pairs of a round and a value.
function curve(title, points) {
  const figure = document.getElementById("curve").content.cloneNode(true);
  const [rounds, values] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [first, last, low, high] = [rounds[0], rounds.at(-1), Math.min(...values), Math.max(...values)];
  const place = ([x, y]) => `${(100 * (x - first)) / (last - first || 1)},${high > low ? 97 - (94 * (y - low)) / (high - low) : 50}`;
  const figures = (value) => Number(value.toPrecision(4));
  figure.querySelector("polyline").setAttribute("points", points.map(place).join(" "));
  figure.querySelector("span").textContent = title;
  figure.querySelector("b").textContent = figures(values.at(-1));
  figure.querySelector("small").textContent = `Rounds ${first} to ${last}; between ${figures(low)} and ${figures(high)}`;
  return figure;
}

function showRounds(rounds = []) {
  document.getElementById("history").hidden = !rounds.length;
  const curves = new Map();
  const add = (title, point) => (curves.get(title) ?? curves.set(title, []).get(title)).push(point);
  for (const { round, updates, metrics, evaluation } of rounds) {
    add("Updates", [round, updates]);
    Object.entries(metrics).forEach(([name, value]) => add(`Training: ${name}`, [round, value]));
    Object.entries(evaluation).forEach(([name, value]) => add(`Global model: ${name}`, [round, value]));
  }
  document.getElementById("curves").replaceChildren(...[...curves].slice(0, MOST_CURVES).map((entry) => curve(...entry)));
  const some = (names, separator = ", ") =>
    [...names.slice(0, MOST_NAMES), ...(names.length > MOST_NAMES ? [`${names.length - MOST_NAMES} more`] : [])].join(separator);
  fill("rounds", rounds.slice(-MOST_ROUNDS).reverse().map((round) => ({
    cells: [
      number(round.round),
      number(round.updates),
      ...[round.left_out, round.sat_out, round.missing].map((names) => some(names)),
      some(Object.entries(round.refused).map((entry) => entry.join(": ")), "\n"),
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
  showRounds(stats.rounds);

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
