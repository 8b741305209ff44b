//! Vectorized arithmetic on embeddings. A complex embedding holds its real parts, then its imaginary parts.
//!
//! `dispatch!` compiles each loop for every SIMD level.

use fearless_simd::{Level, dispatch, f32x8, prelude::*};

/// The real parts and the imaginary parts of a row of `rank` complex numbers.
#[inline(always)]
pub(crate) fn halves(row: &[f32], rank: usize) -> (&[f32], &[f32]) {
    (&row[..rank], &row[rank..][..rank])
}

#[inline(always)]
pub(crate) fn halves_mut(row: &mut [f32], rank: usize) -> (&mut [f32], &mut [f32]) {
    let (real, imaginary) = row.split_at_mut(rank);
    (real, &mut imaginary[..rank])
}

/// `out = left · right`, elementwise on complex rows.
pub(crate) fn multiply(out: &mut [f32], left: &[f32], right: &[f32]) {
    dispatch!(Level::new(), _ => {
        let rank = out.len() / 2;
        let ((real, imaginary), (a, b), (c, d)) = (halves_mut(out, rank), halves(left, rank), halves(right, rank));
        for k in 0..rank {
            real[k] = a[k] * c[k] - b[k] * d[k];
            imaginary[k] = a[k] * d[k] + b[k] * c[k];
        }
    });
}

/// `out += left · conj(right)`. If `left` is the gradient of a complex product and `right` is one factor, this adds the
/// other factor's gradient.
pub(crate) fn add_times_conjugate(out: &mut [f32], left: &[f32], right: &[f32]) {
    dispatch!(Level::new(), _ => {
        let rank = out.len() / 2;
        let ((real, imaginary), (a, b), (c, d)) = (halves_mut(out, rank), halves(left, rank), halves(right, rank));
        for k in 0..rank {
            real[k] += a[k] * c[k] + b[k] * d[k];
            imaginary[k] += b[k] * c[k] - a[k] * d[k];
        }
    });
}

/// Returns the N3 penalty `weight · Σ |z|³` of a complex row, and adds its gradient to `gradient`.
pub(crate) fn complex_n3(weight: f32, row: &[f32], gradient: &mut [f32]) -> f32 {
    dispatch!(Level::new(), simd => {
        let rank = row.len() / 2;
        let ((real, imaginary), (a, b)) = (halves_mut(gradient, rank), halves(row, rank));
        let whole = rank - rank % 8;
        let mut cubes = f32x8::splat(simd, 0.0);
        for k in (0..whole).step_by(8) {
            let [a, b] = [f32x8::from_slice(simd, &a[k..k + 8]), f32x8::from_slice(simd, &b[k..k + 8])];
            let square = a * a + b * b;
            let modulus = square.sqrt();
            cubes += square * modulus;
            for (part, sum) in [(a, &mut real[k..k + 8]), (b, &mut imaginary[k..k + 8])] {
                (f32x8::from_slice(simd, sum) + part * modulus * (3.0 * weight)).store_slice(sum);
            }
        }
        let mut cubes = cubes.reduce_sum();
        for k in whole..rank {
            let modulus = (a[k] * a[k] + b[k] * b[k]).sqrt();
            cubes += modulus.powi(3);
            real[k] += a[k] * modulus * (3.0 * weight);
            imaginary[k] += b[k] * modulus * (3.0 * weight);
        }
        weight * cubes
    })
}

/// Like [`complex_n3`], for a real row.
pub(crate) fn real_n3(weight: f32, row: &[f32], gradient: &mut [f32]) -> f32 {
    dispatch!(Level::new(), simd => {
        for (gradient, value) in gradient.iter_mut().zip(row) {
            *gradient += 3.0 * weight * value * value.abs();
        }
        weight * sum_of(simd, row, row, |value, _| value * value * value.abs())
    })
}

/// `out += factor · row`
pub(crate) fn add_scaled(out: &mut [f32], factor: f32, row: &[f32]) {
    dispatch!(Level::new(), _ => {
        for (out, value) in out.iter_mut().zip(row) {
            *out += factor * value;
        }
    });
}

pub(crate) fn dot(x: &[f32], y: &[f32]) -> f32 {
    dispatch!(Level::new(), simd => sum_of(simd, x, y, |x, y| x * y))
}

pub(super) fn sum(values: &[f32]) -> f32 {
    dispatch!(Level::new(), simd => sum_of(simd, values, values, |value, _| value))
}

/// `Σ term(x, y)`. The last vector is padded with zeros, so `term(0, 0)` must be 0.
#[inline(always)]
pub(super) fn sum_of<S: Simd>(
    simd: S,
    x: &[f32],
    y: &[f32],
    term: impl Fn(f32x8<S>, f32x8<S>) -> f32x8<S>,
) -> f32 {
    let ((x_chunks, x_rest), (y_chunks, y_rest)) = (x.as_chunks::<8>(), y.as_chunks::<8>());
    let mut sums = f32x8::splat(simd, 0.0);
    for (x, y) in x_chunks.iter().zip(y_chunks) {
        sums += term(f32x8::from_slice(simd, x), f32x8::from_slice(simd, y));
    }
    if !x_rest.is_empty() {
        let mut rests = [[0.0; 8]; 2];
        rests[0][..x_rest.len()].copy_from_slice(x_rest);
        rests[1][..y_rest.len()].copy_from_slice(y_rest);
        sums += term(f32x8::from_slice(simd, &rests[0]), f32x8::from_slice(simd, &rests[1]));
    }
    sums.reduce_sum()
}
