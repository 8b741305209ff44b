//! Exposes the pooling of embedding bags, and the hashing of text ids. Pooling runs with the GIL released.

use std::num::NonZero;
use std::sync::Arc;

use bytemuck::cast_slice;
use numpy::PyArray1;
use ps_worker::bags::{self, Bags, EmbeddingBagCollection, Feature, Pooling};
use ps_worker::{Tensor, hash_id};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use crate::arrays::{Input, Target};
use crate::error::{Failure, Result, invalid};

type Array<'py, T> = Bound<'py, PyArray1<T>>;

/// The attributes of the package's `Feature`.
#[derive(FromPyObject)]
pub(crate) struct FeatureArguments {
    name: String,
    table: String,
    width: usize,
    mode: String,
    padding_idx: Option<i64>,
}

/// The attributes of the package's `Division`. With neither `offsets` nor `lengths`, there are `samples` equal bags.
#[derive(FromPyObject)]
pub(crate) struct BagsArguments {
    feature: String,
    samples: usize,
    offsets: Option<Input>,
    lengths: Option<Input>,
    weights: Option<Input>,
}

impl BagsArguments {
    fn into_bags(self, id_count: usize) -> ps_worker::Result<Bags> {
        let [offsets, lengths, weights] =
            [self.offsets, self.lengths, self.weights].map(|input| input.map(Tensor::from));
        let bags = match (offsets, lengths) {
            (Some(offsets), _) => {
                Bags::from_offsets(offsets.as_slice::<i64>()?.iter().copied(), id_count)
            }
            (_, Some(lengths)) => Bags::from_lengths(lengths.as_slice::<i64>()?.iter().copied()),
            (None, None) => Bags::of_size(self.samples, id_count / self.samples.max(1)),
        };
        let in_feature =
            |error| ps_worker::Error::invalid(format!("feature {:?}: {error}", self.feature));
        let bags = bags.map_err(in_feature)?;
        Ok(match weights {
            Some(weights) => bags.weights(weights.as_slice()?),
            None => bags,
        })
    }
}

#[pyclass(frozen, module = "paramserve._native")]
pub(crate) struct Collection(EmbeddingBagCollection);

#[pymethods]
impl Collection {
    #[new]
    fn new(features: Vec<FeatureArguments>) -> Result<Self> {
        let feature = |FeatureArguments { name, table, width, mode, padding_idx }| {
            // PyTorch takes a maximum, for which the bags are only checked here. Like a mean, it takes no weights.
            let pooling = if mode == "sum" { Pooling::Sum } else { Pooling::Mean };
            let feature = Feature::new(&name, width).table(table).pooling(pooling);
            feature.padding(padding_idx.map(i64::cast_unsigned))
        };
        Ok(Self(EmbeddingBagCollection::new(features.into_iter().map(feature))?))
    }

    fn distinct(
        &self,
        py: Python<'_>,
        ids: Vec<Input>,
        threads: NonZero<usize>,
    ) -> Result<DistinctIds> {
        let (collection, ids) = (self.0.clone().threads(threads), tensors(ids));
        let distinct = py.detach(|| bags::DistinctIds::new(&collection, &id_slices(&ids)?))?;
        Ok(DistinctIds(distinct.into()))
    }

    fn __deepcopy__(this: Py<Self>, _memo: &Bound<'_, PyAny>) -> Py<Self> {
        this
    }
}

#[pyclass(frozen, module = "paramserve._native")]
pub(crate) struct DistinctIds(Arc<bags::DistinctIds>);

#[pymethods]
impl DistinctIds {
    fn keys<'py>(&self, py: Python<'py>) -> Vec<Array<'py, u64>> {
        self.0.keys().map(|keys| PyArray1::from_slice(py, keys)).collect()
    }

    /// A padding id has the place -1.
    fn places<'py>(&self, py: Python<'py>, feature: usize) -> Array<'py, i32> {
        PyArray1::from_slice(py, cast_slice(self.0.places(feature)))
    }

    fn matches(&self, py: Python<'_>, ids: Vec<Input>) -> Result<bool> {
        let ids = tensors(ids);
        Ok(py.detach(|| id_slices(&ids).map(|ids| self.0.matches(&ids)))?)
    }

    fn places_in<'py>(&self, py: Python<'py>, other: &Self) -> Option<Vec<Array<'py, u32>>> {
        let places = py.detach(|| self.0.places_in(&other.0))?;
        Some(places.into_iter().map(|places| PyArray1::from_vec(py, places)).collect())
    }

    fn batch(&self, py: Python<'_>, features: Vec<BagsArguments>) -> Result<BagBatch> {
        let bags = features.into_iter().enumerate();
        let bags = bags.map(|(feature, bags)| bags.into_bags(self.0.places(feature).len()));
        let bags = bags.collect::<ps_worker::Result<_>>()?;
        Ok(BagBatch(py.detach(|| bags::BagBatch::new(self.0.clone(), bags))?))
    }
}

#[pyclass(frozen, module = "paramserve._native")]
pub(crate) struct BagBatch(bags::BagBatch);

#[pymethods]
impl BagBatch {
    fn samples(&self) -> usize {
        self.0.samples()
    }

    fn bounds<'py>(&self, py: Python<'py>, feature: usize) -> Array<'py, i32> {
        PyArray1::from_slice(py, cast_slice(self.0.bags(feature).bounds()))
    }

    fn forward(&self, py: Python<'_>, rows: Vec<Input>, mut out: Target) -> Result<()> {
        let rows = tensors(rows);
        Ok(py.detach(|| self.0.forward(&row_slices(&rows)?, out.0.as_mut_slice()?))?)
    }

    fn backward(&self, py: Python<'_>, gradient: Input, mut rows: Vec<Target>) -> Result<()> {
        let (gradient, rows) =
            (Tensor::from(gradient), rows.iter_mut().map(|rows| rows.0.as_mut_slice()));
        let mut rows = rows.collect::<ps_worker::Result<Vec<_>>>()?;
        Ok(py.detach(|| self.0.backward(gradient.as_slice()?, &mut rows))?)
    }

    fn weight_gradients<'py>(
        &self,
        py: Python<'py>,
        feature: usize,
        rows: Vec<Input>,
        gradient: Input,
    ) -> Result<Array<'py, f32>> {
        let (rows, gradient) = (tensors(rows), Tensor::from(gradient));
        let products =
            || self.0.weight_gradients(feature, &row_slices(&rows)?, gradient.as_slice()?);
        Ok(PyArray1::from_vec(py, py.detach(products)?))
    }
}

/// Returns the distinct `ids` in the order of their first use, and the place of each id among them.
#[pyfunction]
pub(crate) fn distinct(py: Python<'_>, ids: Input) -> Result<(Array<'_, u64>, Array<'_, i32>)> {
    let collection = Collection(EmbeddingBagCollection::new([Feature::new("", 1)])?);
    let distinct = collection.distinct(py, vec![ids], NonZero::<usize>::MIN)?;
    Ok((distinct.keys(py).remove(0), distinct.places(py, 0)))
}

#[pyfunction]
pub(crate) fn hash_ids<'py>(ids: &Bound<'py, PyAny>) -> Result<Array<'py, i64>> {
    let key = |id: PyResult<Bound<'py, PyAny>>| {
        let id = id?;
        if let Ok(text) = id.cast::<PyString>() {
            let not_unicode =
                |_| invalid(format_args!("the id {id:?} is not valid Unicode; pass its bytes"));
            Ok(hash_id(text.to_str().map_err(not_unicode)?).cast_signed())
        } else if let Ok(bytes) = id.cast::<PyBytes>() {
            Ok(hash_id(bytes.as_bytes()).cast_signed())
        } else {
            Err::<_, Failure>(invalid(format_args!(
                "ids must be str or bytes, got {id:?}; an integer is a key as it is, and a missing id needs a name"
            )))
        }
    };
    Ok(PyArray1::from_vec(ids.py(), ids.try_iter()?.map(key).collect::<Result<_>>()?))
}

fn tensors(arrays: Vec<Input>) -> Vec<Tensor> {
    arrays.into_iter().map(Tensor::from).collect()
}

fn id_slices(ids: &[Tensor]) -> ps_worker::Result<Vec<&[u64]>> {
    ids.iter().map(|ids| ids.as_slice::<i64>().map(cast_slice)).collect()
}

fn row_slices(rows: &[Tensor]) -> ps_worker::Result<Vec<&[f32]>> {
    rows.iter().map(Tensor::as_slice).collect()
}
