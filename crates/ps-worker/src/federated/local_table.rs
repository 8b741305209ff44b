//! Holds a worker's own copy of a table, which the worker trains locally during a round.

use std::ops::Range;
use std::sync::Arc;

use ps_core::{
    DType, Float, Gradients, Kernel, Layout, Optimizer, Rates, Read, TableName, TableSpec, Tensor,
    Version, Weights,
};

use crate::client::Client;
use crate::model::{TableView, gradients_of};
use crate::train::WorkerError;

type Result<T> = std::result::Result<T, WorkerError>;

const SAME_DTYPE: &str = "a local table's tensors all have the table's dtype";

/// A local copy of one table. For a row table, the copy is one matrix of the rows that the round needs.
#[derive(Debug)]
pub(crate) struct LocalTable {
    pub(crate) table: TableName,
    /// `None` for a buffer.
    optimizer: Option<Optimizer>,
    /// For a row table, the key of each row, in ascending order.
    keys: Option<Arc<[u64]>>,
    is_rounded: bool,
    /// The number of weights in a record: a row or a tile that has its own slice of `state`.
    record_len: usize,
    /// The server's weights at the start of the round.
    global: Tensor,
    version: Version,
    /// The weights after the local steps so far.
    trained: Tensor,
    is_changed: bool,
    /// The optimizer state. A dense table keeps its state between rounds, as in DiLoCo, and a row table resets it.
    state: Tensor,
    steps: u64,
    /// The current step's gradient, shaped like `trained`. Only the `touched` records are valid.
    gradient: Option<Tensor>,
    touched: Vec<usize>,
}

impl LocalTable {
    pub(crate) fn new(spec: &TableSpec, client: &Client) -> Result<Self> {
        let optimizer = spec.optimizer().copied();
        optimizer.as_ref().map_or(Ok(()), Optimizer::check)?;
        let (keys, record_len) = match (spec.layout(), optimizer) {
            (Layout::Rows { width }, _) => (Some(Arc::default()), width),
            (Layout::Dense { shape, .. }, Some(optimizer)) => (None, optimizer.record_len(&shape)),
            _ => (None, 1),
        };
        let is_rounded = matches!(spec.layout(), Layout::Dense { shape, .. } if client.reads_rounded(shape.iter().product()));
        let empty = Tensor::zeros(DType::F32, &[0]);
        Ok(Self {
            table: spec.name().clone(),
            optimizer,
            keys,
            is_rounded,
            record_len,
            global: empty.clone(),
            version: Version::new(0),
            trained: empty.clone(),
            is_changed: false,
            state: empty,
            steps: 0,
            gradient: None,
            touched: Vec::new(),
        })
    }

    pub(crate) fn is_rows(&self) -> bool {
        self.keys.is_some()
    }

    /// The read that fetches a round's weights, given the keys that each of its batches needs.
    pub(crate) fn read<'a>(&mut self, batches: impl Iterator<Item = &'a [u64]>) -> Read {
        let Some(keys) = &mut self.keys else {
            let read = Read::dense(&self.table);
            return if self.is_rounded { read.rounded() } else { read };
        };
        let mut all: Vec<u64> = batches.flatten().copied().collect();
        all.sort_unstable();
        all.dedup();
        *keys = all.into();
        Read::rows(&self.table, keys.clone())
    }

    /// Starts a round from the server's weights.
    pub(crate) fn load(&mut self, weights: Weights) -> Result<()> {
        let Weights { values, version, diverged, .. } = weights;
        if diverged {
            return Err(WorkerError::Diverged(self.table.clone()));
        }
        // FTRL derives the weights from its state, so a kept state would undo the server's merged weights.
        let starts_afresh = |optimizer: &Optimizer| {
            self.is_rows() || self.steps == 0 || matches!(optimizer, Optimizer::Ftrl(_))
        };
        if let Some(optimizer) = self.optimizer.filter(starts_afresh) {
            let records = values.len().div_ceil(self.record_len);
            let state = optimizer.initial_state::<f64>(self.record_len).repeat(records);
            (self.state, self.steps) = (Tensor::from(state).to_dtype(values.dtype())?, 0);
        }
        (self.trained, self.global, self.version) = (values.clone(), values, version);
        (self.gradient, self.is_changed) = (None, false);
        Ok(())
    }

    /// The weights for a batch that needs the rows `keys`.
    pub(crate) fn view(&mut self, keys: Option<Arc<[u64]>>) -> TableView {
        let Some(keys) = keys else {
            let mut view = TableView::new(None, self.trained.clone());
            view.spare = self.gradient.take();
            return view;
        };
        let trained: &[f32] = self.trained.as_slice().expect(SAME_DTYPE);
        let rows: Vec<f32> =
            keys.iter().flat_map(|&key| &trained[self.record(self.row(key))]).copied().collect();
        let rows =
            Tensor::from(rows).reshape([keys.len(), self.record_len]).expect("a row for each key");
        TableView::new(Some(keys), rows)
    }

    /// Takes the gradient that the model has written into a [view](Self::view), or a buffer's new values.
    pub(crate) fn take_gradient(&mut self, mut view: TableView) {
        self.touched.clear();
        match view.take_gradients() {
            Some(Gradients::Dense(values)) if self.optimizer.is_none() => {
                (self.trained, self.is_changed) = (values, true);
            }
            Some(Gradients::Dense(values)) => {
                self.touched.extend(0..values.len().div_ceil(self.record_len));
                self.gradient = Some(values);
            }
            Some(Gradients::Rows { keys, values }) => {
                self.sum_rows(&keys, values.as_slice().expect(SAME_DTYPE))
            }
            _ => {}
        }
    }

    pub(crate) fn squared_norm(&self) -> f64 {
        match self.trained.dtype() {
            DType::F64 => self.squared_norm_as::<f64>(),
            _ => self.squared_norm_as::<f32>(),
        }
    }

    /// Takes one optimizer step with the gradient `scale * gradient + proximal * (trained - global)`.
    pub(crate) fn step(&mut self, rates: Rates, scale: f64, proximal: f64) -> Result<()> {
        let Some(optimizer) = self.optimizer.filter(|_| !self.touched.is_empty()) else {
            return Ok(());
        };
        (self.steps, self.is_changed) = (self.steps + 1, true);
        let diverged = match self.trained.dtype() {
            DType::F64 => self.step_as::<f64>(&optimizer, rates, scale, proximal)?,
            _ => self.step_as::<f32>(&optimizer, rates, scale, proximal)?,
        };
        if diverged > 0 { Err(WorkerError::Diverged(self.table.clone())) } else { Ok(()) }
    }

    /// Returns the round's update and the version that it was computed from, or `None` if nothing has changed. The
    /// update is `global - trained`, or a buffer's new values.
    pub(crate) fn take_delta(&mut self) -> Option<(Gradients, Version)> {
        fn subtract<T: Float>(global: &mut Tensor, trained: &Tensor) {
            let global = global.as_mut_slice::<T>().expect(SAME_DTYPE);
            let trained = trained.as_slice::<T>().expect(SAME_DTYPE);
            global.iter_mut().zip(trained).for_each(|(global, &trained)| *global -= trained);
        }
        if !std::mem::take(&mut self.is_changed) {
            return None;
        }
        match (self.optimizer, self.trained.dtype()) {
            (None, _) => self.global = self.trained.clone(),
            (_, DType::F64) => subtract::<f64>(&mut self.global, &self.trained),
            _ => subtract::<f32>(&mut self.global, &self.trained),
        }
        Some((gradients_of(self.keys.clone(), self.global.clone()), self.version.clone()))
    }

    fn row(&self, key: u64) -> usize {
        self.keys
            .as_ref()
            .and_then(|keys| keys.binary_search(&key).ok())
            .expect("the round has loaded its rows")
    }

    fn record(&self, number: usize) -> Range<usize> {
        number * self.record_len..self.trained.len().min((number + 1) * self.record_len)
    }

    /// Sums a batch's gradient into the table's rows, since a key may repeat within a batch.
    fn sum_rows(&mut self, keys: &[u64], rows: &[f32]) {
        let numbers: Vec<usize> = keys.iter().map(|&key| self.row(key)).collect();
        self.touched.clone_from(&numbers);
        self.touched.sort_unstable();
        self.touched.dedup();

        let mut sums = Tensor::recycled(self.gradient.take(), DType::F32, self.trained.shape())
            .expect("a worker has memory for its own rows");
        let values: &mut [f32] = sums.as_mut_slice().expect(SAME_DTYPE);
        self.touched.iter().for_each(|&number| values[self.record(number)].fill(0.0));
        for (number, row) in numbers.into_iter().zip(rows.chunks(self.record_len)) {
            values[self.record(number)].iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        }
        self.gradient = Some(sums);
    }

    fn squared_norm_as<T: Float>(&self) -> f64 {
        let gradient = self
            .gradient
            .as_ref()
            .map_or(&[][..], |gradient| gradient.as_slice::<T>().expect(SAME_DTYPE));
        let values = self.touched.iter().flat_map(|&number| &gradient[self.record(number)]);
        values.map(|value| value.to_f64().powi(2)).sum()
    }

    fn step_as<T: Float>(
        &mut self,
        optimizer: &Optimizer,
        rates: Rates,
        scale: f64,
        proximal: f64,
    ) -> Result<u64> {
        let kernel = Kernel::<T>::with_rates(optimizer, rates, self.steps)?;
        let records: Vec<_> =
            self.touched.iter().map(|&number| (number, self.record(number))).collect();
        let gradient = self.gradient.as_mut().expect("records were touched").as_mut_slice::<T>()?;
        let (trained, state) = (self.trained.as_mut_slice::<T>()?, self.state.as_mut_slice::<T>()?);
        let (global, [scale, proximal]) =
            (self.global.as_slice::<T>()?, [scale, proximal].map(T::from_f64));

        let step = |(number, record): (usize, Range<usize>)| {
            let (gradient, weights) = (&mut gradient[record.clone()], &mut trained[record.clone()]);
            for ((grad, &weight), &global) in
                gradient.iter_mut().zip(&*weights).zip(&global[record])
            {
                *grad = scale * *grad + proximal * (weight - global);
            }
            let state = &mut state[number * optimizer.state_len(self.record_len)..];
            kernel.apply(weights, &mut state[..optimizer.state_len(weights.len())], gradient)
        };
        Ok(records.into_iter().map(step).sum())
    }
}
