//! Matrix products on slices: a checked front for the `gemm` crate, whose interface is raw pointers.
//!
//! They are most of a training step; see `cargo bench --bench training`.

#![allow(unsafe_code)]

/// A view of a whole slice as a matrix.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix<'a> {
    values: &'a [f32],
    /// Rows, then columns.
    shape: [usize; 2],
    /// From one row to the next, then from one column to the next.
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

/// `out = left × right`, in row-major order.
pub(crate) fn product(out: &mut [f32], left: Matrix<'_>, right: Matrix<'_>) {
    multiply(out, false, left, right);
}

/// `out += left × right`, in row-major order.
pub(crate) fn add_product(out: &mut [f32], left: Matrix<'_>, right: Matrix<'_>) {
    multiply(out, true, left, right);
}

fn multiply(out: &mut [f32], add: bool, left: Matrix<'_>, right: Matrix<'_>) {
    let ([rows, inner], [right_rows, columns]) = (left.shape, right.shape);
    assert_eq!((inner, Some(out.len())), (right_rows, rows.checked_mul(columns)));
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
