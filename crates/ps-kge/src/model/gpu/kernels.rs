//! Builds the kernels of one training step, in order, and the arrays between them.
//!
//! A step gathers the rows and composes the queries. Then each loss, over entities and optionally over relations,
//! scores its candidates and backpropagates to the queries and the candidates. Last, the step backpropagates from the
//! queries to their rows, and updates each distinct row. Every sum has a fixed order, so the results are deterministic.

use ps_core::{Error, Result};
use ps_gpu::advanced::{Array, Kernel, KernelBuilder, Matrix, Tiling};

use super::padded;
use super::table::{GatheredRows, Table, WordArray};
use crate::model::cpu::{BatchLoss, KgeModel, PHASE_PAIR_SCALE};
use crate::model::scoring::{Composition, Loss};

/// Where one loss, over entities or over relations, finds its inputs and writes its gradients.
#[derive(Debug)]
struct LossStage {
    batch_loss: BatchLoss,
    /// The index of the table that holds the answers and the candidates.
    table: usize,
    first_answer: usize,
    /// The loss's first row in the array of queries.
    first_query: usize,
    /// The loss's first row in the array of query gradients.
    first_gradient: usize,
    /// How the two backward products are split along their inner dimension.
    to_queries: Tiling,
    to_candidates: Tiling,
}

impl LossStage {
    /// A query's gradient is the sum of one row for each split of the product, and one row from its answer.
    fn gradient_parts(&self) -> usize {
        self.to_queries.splits() + 1
    }
}

/// The arrays between the kernels of a step, from which the kernels are built.
pub(super) struct StepKernels<'a> {
    model: &'a KgeModel,
    words: WordArray<'a>,
    losses: &'a Array,
    examples: usize,
    stride: usize,
    stages: Vec<LossStage>,
    copies: [GatheredRows; 2],
    queries: Array,
    query_gradients: Array,
}

impl<'a> StepKernels<'a> {
    pub(super) fn new(
        model: &'a KgeModel,
        words: WordArray<'a>,
        losses: &'a Array,
    ) -> Result<Self> {
        let (queue, examples, stride) = (words.queue, words.layout.examples, padded(model.dim));
        let (mut stages, mut gradient_rows) = (Vec::new(), 0);
        for (table, batch_loss) in
            [model.entity_loss()].into_iter().chain(model.relation_loss()).enumerate()
        {
            let candidates = padded(batch_loss.negatives);
            let stage = LossStage {
                batch_loss,
                table,
                first_answer: words.layout.slots[table].first_candidate - examples,
                first_query: table * examples,
                first_gradient: gradient_rows,
                to_queries: Tiling::split([examples, stride, candidates]),
                to_candidates: Tiling::split([candidates, stride, examples]),
            };
            gradient_rows += stage.gradient_parts() * examples;
            stages.push(stage);
        }
        let copies = |table: usize| {
            let slots = words.layout.slots[table];
            let splits = stages.get(table).map_or(1, |stage| stage.to_candidates.splits());
            let gradient_rows =
                slots.first_candidate + splits * (slots.len - slots.first_candidate);
            let (values, gradients) =
                (queue.array(slots.len * stride)?, queue.array(gradient_rows * stride)?);
            Ok::<_, Error>(GatheredRows { slots, stride, values, gradients, splits })
        };
        Ok(Self {
            copies: [copies(0)?, copies(1)?],
            queries: queue.array(stages.len() * examples * stride)?,
            query_gradients: queue.array(gradient_rows * stride)?,
            model,
            words,
            losses,
            examples,
            stride,
            stages,
        })
    }

    pub(super) fn kernels(&self, tables: &[Table; 2], diverged: &Array) -> Result<Vec<Kernel>> {
        let mut kernels = Vec::new();
        for (table, copies) in tables.iter().zip(&self.copies) {
            kernels.extend(table.gather(self.words, copies)?);
        }
        kernels.push(self.queries()?);
        for stage in &self.stages {
            kernels.extend(self.batch_loss(stage)?);
        }
        kernels.push(self.backward()?);
        for ((table, copies), optimizer) in
            tables.iter().zip(&self.copies).zip(self.model.optimizers())
        {
            kernels.extend(table.update(self.words, copies, optimizer, diverged)?);
        }
        Ok(kernels)
    }

    fn queries(&self) -> Result<Kernel> {
        self.on_numbers("queries")
            .source(include_str!("shaders/queries.wgsl"))
            .writes("queries", "array<f32>", &self.queries)
            .build(self.examples)
    }

    fn batch_loss(&self, stage: &LossStage) -> Result<[Kernel; 4]> {
        let Self { words: WordArray { queue, .. }, examples, stride, .. } = *self;
        let (metric, copies) = (stage.batch_loss.metric, &self.copies[stage.table]);
        let count = padded(stage.batch_loss.negatives);
        let first_candidate = copies.slots.first_candidate;
        // The loss kernel replaces each sum by the gradient coefficient of that query and candidate.
        let sums = queue.array(examples * count)?;
        let coefficients = Matrix::new(&sums, 0, [examples, count]);
        let queries = Matrix::new(&self.queries, stage.first_query, [examples, stride]);
        let candidates = Matrix::new(&copies.values, first_candidate, [count, stride]);
        let scores = metric.sums(queries, candidates);
        let to_queries = metric.gradients(coefficients, candidates, queries, true);
        let to_candidates = metric.gradients(coefficients.transposed(), queries, candidates, false);
        Ok([
            scores.kernel(queue, Tiling::whole([examples, count, stride]), &sums, 0)?,
            self.loss(stage, &sums)?,
            to_queries.kernel(
                queue,
                stage.to_queries,
                &self.query_gradients,
                stage.first_gradient,
            )?,
            to_candidates.kernel(queue, stage.to_candidates, &copies.gradients, first_candidate)?,
        ])
    }

    fn loss(&self, stage: &LossStage, sums: &Array) -> Result<Kernel> {
        let (BatchLoss { metric, loss, negatives, sampling_correction, weight }, copies) =
            (stage.batch_loss, &self.copies[stage.table]);
        let terms = match loss {
            Loss::Softmax => include_str!("shaders/losses/softmax.wgsl"),
            Loss::Margin(_) => include_str!("shaders/losses/margin.wgsl"),
            Loss::Adversarial(_) => include_str!("shaders/losses/adversarial.wgsl"),
        };
        metric
            .define(self.on_examples("loss"))
            .source(terms)
            .source(include_str!("shaders/loss.wgsl"))
            .number("negatives", negatives)
            .number("rows_at", copies.slots.rows_at)
            .number("first_answer", stage.first_answer)
            .number("first_candidate", copies.slots.first_candidate)
            .number("first_query", stage.first_query)
            .number(
                "first_gradient",
                stage.first_gradient + stage.to_queries.splits() * self.examples,
            )
            .float("margin", loss.margin().unwrap_or_default())
            .float("sampling_correction", sampling_correction)
            .float("weight", weight)
            .reads("queries", "array<vec4f>", &self.queries)
            .reads("copies", "array<vec4f>", &copies.values)
            .writes("sums", "array<vec4f>", sums)
            .writes("query_gradients", "array<vec4f>", &self.query_gradients)
            .writes("gradients", "array<vec4f>", &copies.gradients)
            .writes("losses", "array<f32>", self.losses)
            .build(self.examples)
    }

    fn backward(&self) -> Result<Kernel> {
        self.on_numbers("backward")
            .source(include_str!("shaders/backward.wgsl"))
            .number("query_parts", self.stages[0].gradient_parts())
            .number("pair_parts", self.stages.get(1).map_or(0, LossStage::gradient_parts))
            .reads("query_gradients", "array<f32>", &self.query_gradients)
            .writes("entity_gradients", "array<f32>", &self.copies[0].gradients)
            .writes("relation_gradients", "array<f32>", &self.copies[1].gradients)
            .writes("losses", "array<f32>", self.losses)
            .build(self.examples)
    }

    /// Starts building a kernel with one workgroup for each example.
    fn on_examples<'k>(&'k self, name: &'k str) -> KernelBuilder<'k> {
        self.words
            .kernel(name)
            .source(include_str!("shaders/examples.wgsl"))
            .number("examples", self.examples)
            .number("stride", self.stride)
    }

    /// Starts building a kernel with one workgroup for each example, which composes the example's three rows.
    fn on_numbers<'k>(&'k self, name: &'k str) -> KernelBuilder<'k> {
        let (scoring, dim) = (self.model.kind.scoring(), self.model.dim);
        let composition = match scoring.composition() {
            Composition::Product => include_str!("shaders/models/product.wgsl"),
            Composition::Sum => include_str!("shaders/models/sum.wgsl"),
        };
        self.on_examples(name)
            .source(composition)
            .source(include_str!("shaders/numbers.wgsl"))
            .constant("IS_COMPLEX", scoring.is_complex())
            .constant("HAS_PHASES", scoring.has_phases())
            .constant("PREDICTS_RELATIONS", self.stages.len() > 1)
            .float("pair_scale", if scoring.has_phases() { PHASE_PAIR_SCALE } else { 1.0 })
            .number("rank", if scoring.is_complex() { dim / 2 } else { dim })
            .reads("entities", "array<f32>", &self.copies[0].values)
            .reads("relations", "array<f32>", &self.copies[1].values)
    }
}
