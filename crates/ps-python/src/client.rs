//! The native client behind Python's `Client`: a member, a guest or a reader.

use std::path::PathBuf;

use ps_worker::{
    Assignment, Compression, Cursor, Edit, EditKind, Evaluation, Gradients, Metrics, Optimizer,
    OptimizerState, Pull, Push, Read, Scan, Step, TableSpec, TableState,
};
use pyo3::prelude::*;

use crate::arrays::{Input, Keys, Output, Target, are_apart};
use crate::error::{Result, from_json, invalid};
use crate::link::Link;
use crate::owned::ProcessOwned;
use crate::seconds;
use crate::ticket::{Pending, Ticket, VersionPairs, from_pairs, to_pairs};
use crate::waiting::{answer_of, on_thread};

/// One read: the table, the row keys, whether to report which rows are stored, whether to round, the lowest version, and the output array.
type ReadArguments = (String, Option<Keys>, bool, bool, Option<u64>, Option<Target>);
/// One update: the table, the row keys, the gradient, the version it was computed from, and this step's learning rate,
/// momentum and weight decay.
type Update = (String, Option<Keys>, Input, VersionPairs, [Option<f64>; 3]);
/// One page of a scan: the keys, the rows, and the cursor of the next page.
type Page = (Vec<u64>, Output, Option<[u64; 2]>);

/// A table's weights and optimizer state. Python receives this as a dictionary.
#[derive(IntoPyObject)]
struct State {
    table: String,
    keys: Output,
    weights: Output,
    moments: Vec<(&'static str, Output)>,
    steps: u64,
}

#[pyclass(frozen, module = "paramserve._native")]
pub(crate) struct Client(ProcessOwned<ps_worker::Client>);

impl Client {
    fn call<T: Send + 'static>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&ps_worker::Client) -> ps_worker::Result<T> + Send + 'static,
    ) -> Result<T> {
        let client = self.0.get()?;
        on_thread(py, move || call(&client))
    }

    fn create(&self, py: Python<'_>, table: TableSpec) -> Result<VersionPairs> {
        let client = self.0.get()?;
        let version = if client.is_reader() {
            Ok(py.detach(|| client.create(table))?)
        } else {
            answer_of(py, || client.start_create(table))
        };
        version.map(|version| to_pairs(&version))
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(
        py: Python<'_>,
        link: &Link,
        worker: String,
        role: &str,
        timeout: f64,
        compression: Option<&str>,
    ) -> Result<Self> {
        let builder = ps_worker::Client::builder(link.0.get()?.connection.clone());
        let builder =
            builder.timeout(seconds(timeout)?).compression(compression.map(codec).transpose()?);
        let client = match role {
            "work" => on_thread(py, || builder.join(worker)),
            "guest" => on_thread(py, || builder.guest(worker)),
            "read" => on_thread(py, || builder.reader()),
            _ => Err(invalid(format_args!("role must be 'work', 'guest' or 'read', got {role:?}"))),
        };
        Ok(Self(ProcessOwned::new("client", client?)))
    }

    fn variant(&self, timeout: f64, compression: Option<&str>) -> Result<Self> {
        let variant =
            self.0.get()?.variant(seconds(timeout)?, compression.map(codec).transpose()?)?;
        Ok(Self(ProcessOwned::new("client", variant)))
    }

    fn reads_rounded(&self, len: usize) -> Result<bool> {
        Ok(self.0.get()?.reads_rounded(len))
    }

    fn step(&self) -> Result<u64> {
        Ok(self.0.get()?.step().0)
    }

    fn consistency(&self) -> Result<String> {
        Ok(self.0.get()?.consistency().to_string())
    }

    /// Creates a dense table, or a buffer if `optimizer` is `None`.
    fn create_tensor(
        &self,
        py: Python<'_>,
        table: String,
        initial: Input,
        optimizer: Option<&str>,
    ) -> Result<VersionPairs> {
        match optimizer.map(from_json::<Optimizer>).transpose()? {
            Some(optimizer) => self.create(py, TableSpec::dense(table, initial, optimizer)),
            None => self.create(py, TableSpec::buffer(table, initial)),
        }
    }

    fn create_rows(
        &self,
        py: Python<'_>,
        table: String,
        dim: usize,
        init: &str,
        optimizer: &str,
        options: &str,
    ) -> Result<VersionPairs> {
        let table =
            TableSpec::rows(table, dim, from_json(init)?, from_json::<Optimizer>(optimizer)?);
        self.create(py, table.with_options(from_json(options)?))
    }

    fn start_pull(
        &self,
        py: Python<'_>,
        readings: Vec<ReadArguments>,
        step: Option<u64>,
    ) -> Result<Ticket> {
        let (client, (reads, targets)) = (self.0.get()?, reads(readings, &[]));
        let mut pull = Pull::new(reads);
        pull.step = step.map(Step);
        Ticket::start(py, || Pending::Pull(client.start_pull(pull)), targets)
    }

    /// `options` holds the push's weight, the gradient norm to clip to, the compute time in seconds, and the metrics.
    fn start_push(
        &self,
        py: Python<'_>,
        updates: Vec<Update>,
        readings: Vec<ReadArguments>,
        step: Option<u64>,
        options: (f64, Option<f64>, Option<f64>, Metrics),
    ) -> Result<Ticket> {
        let (client, (reads, targets)) = (self.0.get()?, reads(readings, &updates));
        let step = step.map_or(client.step(), Step);
        let update = |(table, keys, values, pairs, rates): Update| {
            let mut update = client.update(table, gradients(keys, values), from_pairs(pairs));
            [update.rates.learning_rate, update.rates.momentum, update.rates.weight_decay] = rates;
            update.step = step;
            update
        };
        let (weight, max_norm, compute_time, metrics) = options;
        let mut push =
            Push::new(step, updates.into_iter().map(update)).then_pull(reads).weight(weight);
        (push.max_norm, push.compute_time) = (max_norm, compute_time.map(seconds).transpose()?);
        push.metrics = metrics;
        Ticket::start(py, || Pending::Push(client.start_push(push)), targets)
    }

    /// Assigns `values` if given. Otherwise deletes the rows of `keys`, or clears the table if there are no keys.
    fn edit(
        &self,
        py: Python<'_>,
        table: String,
        keys: Option<Keys>,
        values: Option<Input>,
    ) -> Result<VersionPairs> {
        let edit = match (keys, values) {
            (Some(Keys(keys)), Some(rows)) => Edit::assign_rows(table, keys, rows),
            (None, Some(values)) => Edit::assign(table, values),
            (Some(Keys(keys)), None) => Edit::delete_rows(table, keys),
            (None, None) => Edit::clear(table),
        };
        let client = self.0.get()?;
        answer_of(py, || client.start_edit(edit)).map(|version| to_pairs(&version))
    }

    /// Sets weights and keeps their optimizer state. Fails if the table has changed since version `expected`.
    fn overwrite(
        &self,
        py: Python<'_>,
        table: String,
        keys: Option<Keys>,
        values: Input,
        expected: Option<VersionPairs>,
    ) -> Result<VersionPairs> {
        let kind = EditKind::Overwrite {
            values: gradients(keys, values),
            expected: expected.map(from_pairs),
        };
        let client = self.0.get()?;
        answer_of(py, || client.start_edit(Edit::new(table, kind)))
            .map(|version| to_pairs(&version))
    }

    fn manage(&self, py: Python<'_>, action: &str) -> Result<()> {
        let action = from_json(action)?;
        self.call(py, |client| client.manage(action))
    }

    /// Fails if the table's `max_rows` would evict some of these rows at once.
    fn check_room_for(&self, py: Python<'_>, table: String, keys: Keys) -> Result<()> {
        self.call(py, move |client| {
            let tables = client.stats()?.tables;
            tables
                .iter()
                .filter(|one| one.name.as_str() == table)
                .try_for_each(|one| one.check_room_for(&keys.0))
        })
    }

    fn states(
        &self,
        py: Python<'_>,
        tables: Vec<String>,
        with_moments: bool,
    ) -> Result<Vec<State>> {
        let state = |TableState { table, weights, state, .. }| {
            let OptimizerState { keys, moments, steps } = state;
            let names = table.optimizer.map_or(&[][..], |optimizer| optimizer.moments());
            State {
                table: table.name.to_string(),
                keys: Output(keys.into_iter().map(u64::cast_signed).collect::<Vec<_>>().into()),
                weights: Output(weights),
                moments: names.iter().copied().zip(moments.into_iter().map(Output)).collect(),
                steps,
            }
        };
        let states = self.call(py, move |client| {
            if with_moments { client.states(tables) } else { client.weights(tables) }
        })?;
        Ok(states.into_iter().map(state).collect())
    }

    /// Sets a table's optimizer state. `table` is the table's entry in the server statistics, as JSON.
    fn set_state(
        &self,
        py: Python<'_>,
        table: &str,
        keys: Keys,
        moments: Vec<Input>,
        steps: u64,
    ) -> Result<()> {
        let Keys(keys) = keys;
        let (client, table) = (self.0.get()?, from_json(table)?);
        let moments = moments.into_iter().map(Into::into).collect();
        let state = OptimizerState { keys: keys.to_vec(), moments, steps };
        Ok(py.detach(move || client.set_state(&table, &state))?)
    }

    fn page(
        &self,
        py: Python<'_>,
        table: String,
        cursor: Option<[u64; 2]>,
        limit: usize,
    ) -> Result<Page> {
        let scan = Scan::new(table, cursor.map(Cursor::from_words), limit);
        let page = self.call(py, |client| client.page(scan))?;
        Ok((page.keys, Output(page.values), page.next.map(Cursor::to_words)))
    }

    fn diverged_rows(&self, py: Python<'_>, table: String) -> Result<Vec<u64>> {
        self.call(py, |client| client.diverged_rows(table))
    }

    /// Waits to be selected for a round. Returns whether any rounds remain, and whether this worker was selected for
    /// the open round.
    fn lease_round(&self, py: Python<'_>) -> Result<(bool, bool)> {
        let assignment = self.call(py, ps_worker::Client::lease)?;
        Ok((
            !matches!(assignment, Assignment::Finished { .. }),
            matches!(assignment, Assignment::Round(_)),
        ))
    }

    fn evaluate(&self, py: Python<'_>, step: u64, weight: f64, metrics: Metrics) -> Result<()> {
        self.call(py, move |client| client.evaluate(Evaluation::new(Step(step), weight, metrics)))
    }

    fn stats(&self, py: Python<'_>) -> Result<String> {
        serde_json::to_string(&self.call(py, ps_worker::Client::stats)?).map_err(invalid)
    }

    fn promote(&self, py: Python<'_>, force: bool) -> Result<()> {
        self.call(py, move |client| client.promote(force).map(drop))
    }

    /// Writes a checkpoint, and returns its number, its step and its size in bytes.
    fn checkpoint(&self, py: Python<'_>) -> Result<(u64, u64, u64)> {
        let written = self.call(py, ps_worker::Client::checkpoint)?;
        Ok((written.number, written.step.0, written.bytes))
    }

    #[pyo3(signature = (folder, since))]
    fn export(&self, py: Python<'_>, folder: PathBuf, since: Option<PathBuf>) -> Result<PathBuf> {
        self.call(py, |client| match since {
            Some(earlier) => client.export_since(folder, earlier),
            None => client.export(folder),
        })
    }

    /// Returns the names of the tables that were set, and of the file's tensors that matched no table.
    fn load(&self, py: Python<'_>, path: PathBuf) -> Result<(Vec<String>, Vec<String>)> {
        let imported = self.call(py, |client| client.import(path))?;
        Ok((imported.tables.iter().map(ToString::to_string).collect(), imported.unused))
    }

    fn rejoin(&self, py: Python<'_>) -> Result<()> {
        self.call(py, ps_worker::Client::rejoin)
    }

    fn join_after_eviction(&self, py: Python<'_>) -> Result<()> {
        self.call(py, ps_worker::Client::join_after_eviction)
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}

/// Converts Python's reads, and also returns the memory address of each read's output array.
///
/// If an output array overlaps another array of the request, no read is written in place.
fn reads(readings: Vec<ReadArguments>, updates: &[Update]) -> (Vec<Read>, Vec<Option<usize>>) {
    let targets = readings.iter().filter_map(|(.., target)| target.as_ref());
    let is_apart = are_apart(targets, updates.iter().map(|(_, _, gradient, ..)| gradient));
    let read = |(table, keys, lookup, rounded, at_least, target): ReadArguments| {
        let target = target.filter(|_| is_apart);
        let mut read = Read::dense(table);
        (read.keys, read.spare) = (keys.map(|keys| keys.0), target.map(|target| target.0));
        (read.lookup, read.rounded, read.at_least) = (lookup, rounded, at_least);
        let address = read.spare.as_ref().map(|spare| spare.as_bytes().as_ptr().addr());
        (read, address)
    };
    readings.into_iter().map(read).unzip()
}

fn gradients(keys: Option<Keys>, values: Input) -> Gradients {
    match keys {
        Some(Keys(keys)) => Gradients::rows(keys, values),
        None => Gradients::Dense(values.into()),
    }
}

fn codec(name: &str) -> Result<Compression> {
    match (name, name.strip_prefix("topk:").map(str::parse)) {
        ("f16", _) => Ok(Compression::F16),
        ("bf16", _) => Ok(Compression::BF16),
        ("int8", _) => Ok(Compression::Int8),
        (_, Some(Ok(fraction))) => Ok(Compression::TopK(fraction)),
        _ => Err(invalid(format_args!(
            "compression must be 'f16', 'bf16', 'int8' or such as 'topk:0.05', got {name:?}"
        ))),
    }
}
