//! Checks one batch of bags against its ids, and shares its forward and backward passes between threads.

use std::iter::zip;
use std::sync::Arc;

use ps_core::advanced::for_each;
use ps_core::{Error, Result};

use super::collection::{Slot, Table};
use super::kernels::Lookup;
use super::{Bags, DistinctIds, Pooling};

/// The samples that a thread pools at a time, feature by feature.
const TILE_SAMPLES: usize = 256;

/// One batch of bags for every feature, which can be pooled from any copy of its distinct rows.
///
/// Rows and their gradients are one slice for each table, with a row for each of the table's
/// [keys](DistinctIds::keys). The output and its gradient have a row for each sample.
#[derive(Debug)]
pub struct BagBatch {
    ids: Arc<DistinctIds>,
    /// A mean is a sum whose weights are one over the bag's size.
    bags: Vec<Bags>,
}

impl BagBatch {
    /// Fails unless each feature's `bags` hold exactly its ids, and all features have the same number of bags.
    pub fn new(ids: impl Into<Arc<DistinctIds>>, mut bags: Vec<Bags>) -> Result<Self> {
        let ids = ids.into();
        ids.collection.check_feature_count("bags", bags.len())?;
        let samples = bags[0].count();
        for (index, (Slot { feature, .. }, bags)) in
            zip(&*ids.collection.features, &mut bags).enumerate()
        {
            let places = ids.places(index);
            let weights = bags.weights.as_ref().map(Vec::len);
            let problem = if bags.count() != samples {
                format!("it has {} bags, and the first feature has {samples}", bags.count())
            } else if bags.id_count() != places.len() {
                format!("its bags hold {} ids, and it has {}", bags.id_count(), places.len())
            } else if let Some(weights) = weights.filter(|&weights| weights != places.len()) {
                format!("it has {weights} weights for {} ids", places.len())
            } else {
                match (feature.pooling, weights) {
                    (Pooling::Mean, Some(_)) => "only a sum can take weights".into(),
                    (Pooling::Mean, None) => {
                        bags.weights = Some(shares(bags, places));
                        continue;
                    }
                    (Pooling::Sum, _) => continue,
                }
            };
            return Err(feature.invalid(problem));
        }
        Ok(Self { ids, bags })
    }

    /// The number of samples.
    pub fn samples(&self) -> usize {
        self.bags[0].count()
    }

    /// The batch's distinct ids.
    pub fn ids(&self) -> &DistinctIds {
        &self.ids
    }

    /// The bags of the feature with this index.
    pub fn bags(&self, feature: usize) -> &Bags {
        &self.bags[feature]
    }

    /// Pools each bag's `rows` into `out`.
    pub fn forward(&self, rows: &[&[f32]], out: &mut [f32]) -> Result<()> {
        self.check_sizes(rows.iter().map(|rows| rows.len()), out.len())?;
        let (collection, work) = (&self.ids.collection, self.work());
        let stride = collection.width();
        let tiles = zip((0..).step_by(TILE_SAMPLES), out.chunks_mut(TILE_SAMPLES * stride));
        for_each(&collection.threads_for(work), work, tiles, |(), (first, out): (usize, _)| {
            let samples = first..first + out.len() / stride;
            for (feature, slot) in collection.features.iter().enumerate() {
                self.lookup(feature).pool(rows[slot.table], samples.clone(), out);
            }
        });
        Ok(())
    }

    /// Writes the gradient of each distinct row into `rows`, given the `gradient` of the output.
    pub fn backward(&self, gradient: &[f32], rows: &mut [&mut [f32]]) -> Result<()> {
        self.check_sizes(rows.iter().map(|rows| rows.len()), gradient.len())?;
        let (collection, work) = (&self.ids.collection, self.work());
        let threads = collection.threads_for(work);
        // One thread sums all the terms of a row, in the order of the batch. With fewer tables than threads, each thread
        // takes a range of a table's rows.
        let ranges = threads.0.get().div_ceil(collection.tables.len());
        let pieces = zip(&*collection.tables, rows).flat_map(|(table, rows)| {
            let len = (rows.len() / table.width).div_ceil(ranges).max(1);
            zip((0..).step_by(len), rows.chunks_mut(len * table.width))
                .map(move |piece| (table, piece))
        });
        for_each(&threads, work, pieces, |(), (table, (first, sums)): (&Table, (u32, _))| {
            sums.fill(0.0);
            for &feature in &table.features {
                self.lookup(feature).spread(gradient, first, sums);
            }
        });
        Ok(())
    }

    /// The gradient of each of a feature's [weights](Bags::weights), given the `gradient` of the output.
    pub fn weight_gradients(
        &self,
        feature: usize,
        rows: &[&[f32]],
        gradient: &[f32],
    ) -> Result<Vec<f32>> {
        self.check_sizes(rows.iter().map(|rows| rows.len()), gradient.len())?;
        let table = self.ids.collection.features[feature].table;
        Ok(self.lookup(feature).weight_gradients(rows[table], gradient))
    }

    fn lookup(&self, feature: usize) -> Lookup<'_> {
        let slot = &self.ids.collection.features[feature];
        Lookup {
            bags: &self.bags[feature],
            places: self.ids.places(feature),
            width: slot.feature.width,
            column: slot.column,
            stride: self.ids.collection.width(),
        }
    }

    /// How many values of rows a pass adds up.
    fn work(&self) -> usize {
        let features = zip(&*self.ids.collection.features, &self.bags);
        features.map(|(slot, bags)| slot.feature.width * bags.id_count()).sum()
    }

    fn check_sizes(&self, rows: impl Iterator<Item = usize>, output: usize) -> Result<()> {
        let collection = &self.ids.collection;
        let rows: Vec<_> = rows.collect();
        if rows.len() != collection.tables.len() {
            let expected = collection.tables.len();
            return Err(Error::invalid(format!(
                "expected the rows of {expected} tables, got {}",
                rows.len()
            )));
        }
        for (index, (table, actual)) in zip(&*collection.tables, rows).enumerate() {
            let expected = self.ids.key_count(index) * table.width;
            if actual != expected {
                return Err(Error::WrongLength { table: table.name.clone(), expected, actual });
            }
        }
        let (samples, width) = (self.samples(), collection.width());
        if output != samples * width {
            return Err(Error::invalid(format!(
                "expected an output of {samples} rows of {width} values, got {output} values"
            )));
        }
        Ok(())
    }
}

/// The weight of each id in its bag's mean.
fn shares(bags: &Bags, places: &[u32]) -> Vec<f32> {
    let mut shares = vec![0.0; places.len()];
    for ids in bags.ranges(0..bags.count()) {
        let size =
            places[ids.clone()].iter().filter(|&&place| place != DistinctIds::PADDING).count();
        shares[ids].fill(1.0 / size.max(1) as f32);
    }
    shares
}
