//! Compresses a client's pushes with error feedback (Seide et al. 2014): the residual that compression drops from a
//! gradient is added to the next gradient of the same table.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use ps_core::limits::MAX_RESIDUAL_BYTES;
use ps_core::{
    Compression, DType, Error, GradientUpdate, Gradients, Layout, Push, Response, Result,
    TableName, TableStats, Tensor,
};

#[derive(Debug)]
pub(crate) struct ErrorFeedback {
    compression: Compression,
    tables: Mutex<HashMap<TableName, Residuals>>,
    /// Residuals from answered pushes. Answers arrive on the server's threads, which must not do the arithmetic, so the
    /// next push adds these to `tables`.
    returned: Mutex<Vec<Rows>>,
}

/// One table's residuals, by row. A dense table is stored as one row with the key 0.
#[derive(Debug)]
struct Residuals {
    layout: Layout,
    rows: HashMap<u64, Vec<f32>>,
}

#[derive(Debug)]
struct Rows {
    table: TableName,
    keys: Arc<[u64]>,
    values: Vec<f32>,
}

/// The two residuals that a push in flight may leave for a table, depending on its answer.
#[derive(Debug)]
pub(crate) struct PendingResidual {
    /// The error of this push's compression.
    if_applied: Rows,
    /// The earlier residual that was added to this push.
    if_refused: Vec<f32>,
}

impl ErrorFeedback {
    pub(crate) fn new(compression: Compression) -> Self {
        Self { compression, tables: Mutex::default(), returned: Mutex::default() }
    }

    pub(crate) fn knows_tables_of(&self, push: &Push) -> bool {
        let tables = self.tables.lock();
        push.updates.iter().all(|update| tables.contains_key(&update.layer_id))
    }

    /// Records the layouts of tables that are not known yet.
    pub(crate) fn learn(&self, stats: Vec<TableStats>) {
        let mut tables = self.tables.lock();
        for TableStats { name, layout, .. } in stats {
            tables.entry(name).or_insert(Residuals { layout, rows: HashMap::new() });
        }
    }

    /// Drops the residuals of one table, or of all tables, when the weights that they belong to are gone.
    pub(crate) fn forget(&self, table: Option<&TableName>) {
        let stays = |name: &TableName| table.is_some_and(|table| table != name);
        self.tables.lock().retain(|name, _| stays(name));
        self.returned.lock().retain(|rows| stays(&rows.table));
    }

    /// Adds the residuals to the gradients of `push`, and compresses them. Buffers stay uncompressed, and so do invalid
    /// gradients, so that the server can report what is wrong with them.
    pub(crate) fn compress(&self, push: &mut Push) -> Vec<PendingResidual> {
        let mut tables = self.tables.lock();
        let returned = std::mem::take(&mut *self.returned.lock());
        for rows in returned {
            let residuals = tables
                .get_mut(&rows.table)
                .filter(|residuals| rows.values.len() == rows.keys.len() * residuals.width());
            if let Some(residuals) = residuals {
                residuals.add(&rows);
            }
        }
        let compress = |GradientUpdate { layer_id, gradients, .. }: &mut GradientUpdate| {
            tables.get_mut(layer_id)?.compress(self.compression, layer_id, gradients)
        };
        push.updates.iter_mut().filter_map(compress).collect()
    }

    /// Keeps the residuals that match `answer`. A refused push restores the earlier residuals, and the caller must redo
    /// its gradient. A push that may have been applied counts as applied.
    pub(crate) fn settle(&self, residuals: Vec<PendingResidual>, answer: &Result<Response>) {
        let was_applied =
            matches!(answer, Ok(_) | Err(Error::PullAfterPush { .. } | Error::Unknown { .. }));
        self.returned.lock().extend(residuals.into_iter().map(
            |PendingResidual { if_applied, if_refused }| {
                if was_applied { if_applied } else { Rows { values: if_refused, ..if_applied } }
            },
        ));
    }
}

impl Residuals {
    fn width(&self) -> usize {
        match &self.layout {
            Layout::Dense { shape, .. } => shape.iter().product(),
            Layout::Rows { width } => *width,
            _ => 0,
        }
    }

    fn add(&mut self, Rows { keys, values, .. }: &Rows) {
        let rows = keys.iter().zip(values.chunks(self.width()));
        for (&key, row) in rows.filter(|(_, row)| row.iter().any(|&value| value != 0.0)) {
            match self.rows.entry(key) {
                Entry::Occupied(mut sum) => add(sum.get_mut(), row),
                Entry::Vacant(slot) => drop(slot.insert(row.into())),
            }
        }
    }

    fn compress(
        &mut self,
        compression: Compression,
        table: &TableName,
        gradients: &mut Gradients,
    ) -> Option<PendingResidual> {
        let (row_keys, given) = match (&self.layout, &*gradients) {
            (Layout::Dense { dtype, .. }, Gradients::Dense(values)) if values.dtype() == *dtype => {
                (None, values)
            }
            (Layout::Rows { .. }, Gradients::Rows { keys, values })
                if values.dtype() == DType::F32 =>
            {
                (Some(keys.clone()), values)
            }
            _ => return None,
        };
        let (keys, width) = (row_keys.clone().unwrap_or_else(|| [0].into()), self.width());
        if given.is_empty() || given.len() != keys.len() * width {
            return None;
        }
        let shape = given.shape().to_vec();
        let mut values: Vec<f32> = given.to_dtype(DType::F32).and_then(Tensor::into_vec).ok()?;
        // At the memory limit, rows are sent uncompressed with their residuals, which frees those residuals.
        let is_full = row_keys.is_some() && 4 * width * self.rows.len() >= MAX_RESIDUAL_BYTES;

        let mut taken = vec![0.0; values.len()];
        for (key, slot) in keys.iter().zip(taken.chunks_mut(width)) {
            if let Some(row) = self.rows.remove(key) {
                slot.copy_from_slice(&row);
            }
        }
        add(&mut values, &taken);
        if is_full {
            let whole = Tensor::from(std::mem::take(&mut values))
                .reshape(shape)
                .expect("as many as were given");
            *gradients = Gradients::rows(keys.clone(), whole);
        } else if let Ok(mut compressed) = compression.compress(&mut values) {
            compressed.shape = shape;
            *gradients = Gradients::Compressed { keys: row_keys, values: compressed };
        } else {
            values.clone_from(&taken);
        }
        Some(PendingResidual {
            if_applied: Rows { table: table.clone(), keys, values },
            if_refused: taken,
        })
    }
}

fn add(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}
