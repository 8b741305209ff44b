//! Matrix products on slices. CPUs with AVX2 but no AVX-512 use our own kernel, and all others the `gemm` crate, whose
//! interface takes raw pointers.
//!
//! These products take most of a training step; see `cargo bench --bench training`.

#![allow(unsafe_code)]

mod panels;

use self::panels::{PanelRow, TILE_ROWS};

/// A block of the left factor with about this many values stays in the cache.
const BLOCK_VALUES: usize = 1 << 20;
const MIN_BLOCK_ROWS: usize = 16 * TILE_ROWS;

/// A view of a whole slice as a matrix.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix<'a> {
    values: &'a [f32],
    /// Rows, then columns.
    shape: [usize; 2],
    /// The row stride, then the column stride.
    strides: [isize; 2],
}

impl<'a> Matrix<'a> {
    /// `values` as rows of `columns`.
    pub(crate) fn new(values: &'a [f32], columns: usize) -> Self {
        assert!(columns > 0 && values.len().is_multiple_of(columns));
        Self {
            values,
            shape: [values.len() / columns, columns],
            strides: [columns.cast_signed(), 1],
        }
    }

    pub(crate) fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }
}

/// A reusable buffer for a packed [`Factor`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Panels(Vec<PanelRow>);

/// A right factor, packed once for any number of products.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Factor<'a> {
    matrix: Matrix<'a>,
    /// The packed matrix, if this CPU uses our own kernel.
    panels: Option<&'a [PanelRow]>,
}

impl Panels {
    pub(crate) fn pack<'a>(&'a mut self, matrix: Matrix<'a>) -> Factor<'a> {
        let panels = panels::are_faster().then(|| panels::pack(&mut self.0, matrix));
        Factor { matrix, panels }
    }
}

/// How many rows to compute at a time, in a product with `columns` columns. The `gemm` crate repacks the right factor
/// for each block, so it needs about as many rows as columns to amortize that.
pub(crate) fn block_rows(columns: usize) -> usize {
    if panels::are_faster() {
        MIN_BLOCK_ROWS
    } else {
        columns.min(BLOCK_VALUES / columns).max(MIN_BLOCK_ROWS)
    }
}

/// `out = left × right`, in row-major order.
pub(crate) fn product(out: &mut [f32], left: Matrix<'_>, right: Factor<'_>) {
    multiply(out, false, left, right);
}

/// `out += left × right`, in row-major order.
pub(crate) fn add_product(out: &mut [f32], left: Matrix<'_>, right: Factor<'_>) {
    multiply(out, true, left, right);
}

fn multiply(
    out: &mut [f32],
    add: bool,
    left: Matrix<'_>,
    Factor { matrix: right, panels }: Factor<'_>,
) {
    let ([rows, inner], [right_rows, columns]) = (left.shape, right.shape);
    assert_eq!((inner, Some(out.len())), (right_rows, rows.checked_mul(columns)));
    if let Some(panels) = panels.filter(|_| rows >= TILE_ROWS) {
        return panels::multiply(out, add, left, panels);
    }
    // SAFETY: a `Matrix` addresses exactly the values of its slice, the assertion gives `out` the
    // product's size, and the borrow keeps it from overlapping the factors.
    unsafe {
        #[rustfmt::skip]
        gemm::gemm(
            rows, columns, inner,
            out.as_mut_ptr(), 1, columns.cast_signed(), add,
            left.values.as_ptr(), left.strides[1], left.strides[0],
            right.values.as_ptr(), right.strides[1], right.strides[0],
            1.0, 1.0, false, false, false, gemm::Parallelism::None,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kernels_give_the_plain_sums_at_every_edge() {
        // Small whole numbers, so that every sum is exact.
        let values = |len: usize, seed: usize| {
            (0..len).map(|i| ((i * i + seed) % 7) as f32 - 3.0).collect::<Vec<_>>()
        };
        let shapes = [[1, 1, 1], [6, 1, 16], [7, 3, 1], [13, 300, 9], [11, 5, 24], [20, 17, 270]];
        for ([rows, inner, columns], flips) in
            shapes.into_iter().flat_map(|shape| (0..4).map(move |flips| (shape, flips)))
        {
            let (left, right) = (values(rows * inner, 1), values(inner * columns, 2));
            let view = |values, [rows, columns]: [usize; 2], is_flipped: bool| {
                if is_flipped {
                    Matrix::new(values, rows).transposed()
                } else {
                    Matrix::new(values, columns)
                }
            };
            let (left, right) = (
                view(&left, [rows, inner], flips & 1 == 1),
                view(&right, [inner, columns], flips & 2 == 2),
            );
            let at = |matrix: Matrix<'_>, row: usize, column: usize| {
                matrix.values
                    [row * matrix.strides[0] as usize + column * matrix.strides[1] as usize]
            };
            let sum = |place: usize| {
                (0..inner)
                    .map(|k| at(left, place / columns, k) * at(right, k, place % columns))
                    .sum::<f32>()
            };
            let expected: Vec<_> = (0..rows * columns).map(|place| 2.0 * sum(place)).collect();

            let mut memory = Vec::new();
            for panels in [None, Some(panels::pack(&mut memory, right))] {
                let (mut out, right) =
                    (vec![f32::NAN; rows * columns], Factor { matrix: right, panels });
                product(&mut out, left, right);
                add_product(&mut out, left, right);
                assert_eq!(out, expected, "{rows} x {inner} x {columns}");
            }
        }
    }
}
