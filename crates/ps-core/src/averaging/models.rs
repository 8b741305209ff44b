//! Defines one node's model, and merges several such models without a global model.

use std::time::Duration;

use super::{AveragingStrategy, Inputs, Recipe, Segment};
use crate::base::{Element, Error, Result, Tensor, WorkerId, with_dtype};
use crate::hardware::Threads;

/// One node's model after its local training. Cloning shares the values.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeUpdate {
    /// The node that trained the model.
    pub node: WorkerId,
    /// The model's tensors, in the same order on every node.
    pub parameters: Vec<Tensor>,
    /// The node's data size: how many examples the node has, or has processed. Default: 1.
    pub weight: f64,
    /// How long the node trained, for [`AveragingStrategy::WeightedBySpeed`].
    pub compute_time: Option<Duration>,
    /// The round that the node trained for, counted from 0. If set, any other round refuses the update.
    pub round: Option<u64>,
}

impl NodeUpdate {
    /// The model of `node`.
    pub fn new(
        node: impl Into<WorkerId>,
        parameters: impl IntoIterator<Item = impl Into<Tensor>>,
    ) -> Self {
        let parameters = parameters.into_iter().map(Into::into).collect();
        Self { node: node.into(), parameters, weight: 1.0, compute_time: None, round: None }
    }

    /// Sets the update's weight in the mean.
    #[must_use]
    pub fn weight(self, weight: f64) -> Self {
        Self { weight, ..self }
    }

    /// Sets how long the node trained.
    #[must_use]
    pub fn compute_time(self, time: Duration) -> Self {
        Self { compute_time: Some(time), ..self }
    }

    /// Sets the round that the update is for.
    #[must_use]
    pub fn round(self, round: u64) -> Self {
        Self { round: Some(round), ..self }
    }

    /// Checks that the tensors have the dtypes and shapes of `model`, and returns the node's weight under `strategy`.
    pub(super) fn check_form(&self, strategy: AveragingStrategy, model: &[Tensor]) -> Result<f64> {
        let invalid = |problem: &dyn std::fmt::Display| {
            Error::invalid(format!("node {:?}: {problem}", self.node))
        };
        if self.parameters.len() != model.len() {
            return Err(invalid(&format_args!(
                "expected {} tensors, got {}",
                model.len(),
                self.parameters.len()
            )));
        }
        for (number, (actual, expected)) in self.parameters.iter().zip(model).enumerate() {
            actual.check_form(&number.into(), expected.dtype(), expected.shape())?;
        }
        strategy.weight(self.weight, self.compute_time).map_err(|error| invalid(&error))
    }

    pub(super) fn check_values(&self) -> Result<()> {
        let mut tensors = self.parameters.iter().enumerate();
        tensors.try_for_each(|(number, tensor)| tensor.check_values(&number.into(), &self.node))
    }
}

impl AveragingStrategy {
    /// Merges `models`, in the given order, into one model with the same dtypes and shapes.
    ///
    /// Momentum and the moving average need the previous model, so they require a [`Merger`](crate::Merger).
    ///
    /// ```
    /// use ps_core::{AveragingStrategy, NodeUpdate, OneThread};
    ///
    /// let models = [1.0_f32, 2.0, 90.0].map(|value| NodeUpdate::new("any", [vec![value]]));
    /// let merged = AveragingStrategy::Median.merge(&models, &OneThread)?;
    /// assert_eq!(merged[0].as_slice::<f32>()?, [2.0]);
    /// # Ok::<(), ps_core::Error>(())
    /// ```
    pub fn merge(self, models: &[NodeUpdate], threads: &dyn Threads) -> Result<Vec<Tensor>> {
        self.check()?;
        if self.optimizer().is_some() {
            return Err(Error::invalid(format!(
                "{self} needs the previous model; use a Merger or a DistributedCoordinator"
            )));
        }
        let form = &models
            .first()
            .ok_or_else(|| Error::invalid("there are no models to merge"))?
            .parameters;
        let weights: Vec<_> =
            models.iter().map(|model| model.check_form(self, form)).collect::<Result<_>>()?;

        let inputs = Inputs::new(threads);
        let reals = (0..form.len()).filter(|&number| form[number].dtype().is_real());
        let segments: Vec<_> = reals.map(|number| segment(models, number)).collect();
        let recipe = Recipe::new(self, &weights, || inputs.distances(&segments, models.len()));
        let mut merged: Vec<_> =
            form.iter().map(|tensor| Tensor::zeros(tensor.dtype(), tensor.shape())).collect();
        merge_into(&inputs, &recipe, models, segments.iter(), &mut merged);
        if inputs.is_suspicious() {
            models.iter().try_for_each(NodeUpdate::check_values)?;
        }
        Ok(merged)
    }
}

/// Tensor `number` of each model.
pub(super) fn segment(models: &[NodeUpdate], number: usize) -> Segment<'_> {
    let first = &models[0].parameters[number];
    let nodes = models.iter().map(|model| model.parameters[number].as_bytes()).collect();
    Segment { dtype: first.dtype(), len: first.len(), nodes, clipping: None }
}

/// Fills each tensor of `out`. A floating-point tensor is merged from the next of `segments`. An integer tensor takes
/// the maximum over the models that `recipe` uses.
pub(super) fn merge_into<'a>(
    inputs: &Inputs<'_>,
    recipe: &Recipe,
    models: &[NodeUpdate],
    segments: impl Iterator<Item = &'a Segment<'a>>,
    out: &'a mut [Tensor],
) {
    let mut reals = Vec::new();
    for (number, tensor) in out.iter_mut().enumerate() {
        if tensor.dtype().is_real() {
            reals.push(tensor);
            continue;
        }
        let mut used = (0..models.len())
            .filter(|&node| recipe.uses(node))
            .map(|node| &models[node].parameters[number]);
        tensor
            .as_mut_bytes()
            .copy_from_slice(used.next().expect("a recipe uses a model").as_bytes());
        used.for_each(|other| raise(tensor, other));
    }
    inputs.merge(
        recipe,
        segments.zip(reals).map(|(segment, out)| (segment, out.dtype(), out.as_mut_bytes())),
    );
}

/// Sets `counters` to the element-wise maximum of `counters` and `others`.
pub(super) fn raise(counters: &mut Tensor, others: &Tensor) {
    fn each<T: Element + Ord>(counters: &mut [T], others: &[T]) {
        counters
            .iter_mut()
            .zip(others)
            .for_each(|(counter, other)| *counter = (*counter).max(*other));
    }
    with_dtype!(counters.dtype(),
        T => unreachable!("counters are integers"),
        integer => each::<T>(bytemuck::cast_slice_mut(counters.as_mut_bytes()), bytemuck::cast_slice(others.as_bytes()))
    );
}
