//! The WGSL terms and functions of each metric.

use ps_gpu::advanced::{KernelBuilder, Matrix, Product};

use crate::model::scoring::{L1_SCALE, L2_SCALE, MIN_SQUARE, Metric};

impl Metric {
    /// The product that sums the metric's terms for each row of `left` and each row of `right`. WGSL's `score_of` turns
    /// a sum into a score.
    pub(crate) fn sums<'a>(self, left: Matrix<'a>, right: Matrix<'a>) -> Product<'a> {
        let term = match self {
            Self::Dot => "a * b",
            Self::L2 => "(a - b) * (a - b)",
            Self::L1 => "abs(a - b)",
        };
        Product { term, ..Product::new(left, right.transposed()) }
    }

    /// The product that gives the gradients of the rows `own`, from their `coefficients` against the rows `others`.
    pub(super) fn gradients<'a>(
        self,
        coefficients: Matrix<'a>,
        others: Matrix<'a>,
        own: Matrix<'a>,
        of_queries: bool,
    ) -> Product<'a> {
        let term = match self {
            Self::Dot => return Product::new(coefficients, others),
            Self::L2 => "a * (b - own)",
            // As on the CPU, a candidate's value that equals the query's counts as greater.
            Self::L1 if of_queries => "select(-a, a, b >= own)",
            Self::L1 => "select(-a, a, b > own)",
        };
        Product { left: coefficients, right: others, term, own: Some(own) }
    }

    /// Adds the functions of `metric.wgsl` to a kernel.
    pub(crate) fn define(self, kernel: KernelBuilder<'_>) -> KernelBuilder<'_> {
        kernel
            .source(include_str!("shaders/metric.wgsl"))
            .constant("IS_L2", self == Self::L2)
            .constant("IS_L1", self == Self::L1)
            .constant("L2_SCALE", format_args!("{L2_SCALE:e}f"))
            .constant("L1_SCALE", format_args!("{L1_SCALE:e}f"))
            .constant("MIN_SQUARE", format_args!("{MIN_SQUARE:e}f"))
    }
}
