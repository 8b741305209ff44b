//! A matrix product for AVX2 that packs its right factor once, and reads its left factor in place.
//!
//! A general library packs at every call, so it needs large blocks. With small blocks, the scores of a hundred examples
//! stay in the L2 cache through all three products of a training step, which makes them about a tenth faster.

use fearless_simd::{Level, dispatch, f32x8, prelude::*};
use ps_core::advanced::prefetch;

use super::Matrix;

/// An output tile is this many rows by two vectors. That takes 12 registers, and leaves 4 for the factors.
pub(super) const TILE_ROWS: usize = 6;
const LANES: usize = 8;
const WIDTH: usize = 2 * LANES;
/// The right factor is taken in blocks of at most this many rows and columns, which stay in the L2 cache.
const BLOCK_SIDE: usize = 256;

/// One row of a panel, which is [`WIDTH`] columns of the right factor. The last panel is padded with zeros.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub(super) struct PanelRow([f32; WIDTH]);

/// Whether to use this kernel, which was measured only on CPUs with AVX2 and no AVX-512. On others, `gemm` has wider
/// tiles.
pub(super) fn are_faster() -> bool {
    cfg_select! {
        target_arch = "x86_64" => Level::new().as_avx2().is_some() && !is_x86_feature_detected!("avx512f"),
        _ => false,
    }
}

pub(super) fn pack<'a>(memory: &'a mut Vec<PanelRow>, right: Matrix<'_>) -> &'a [PanelRow] {
    let [inner, columns] = right.shape;
    memory.resize(columns.div_ceil(WIDTH) * inner, PanelRow::default());
    dispatch!(Level::new(), _ => for (first, panel) in (0..columns).step_by(WIDTH).zip(memory.chunks_exact_mut(inner)) {
        let width = WIDTH.min(columns - first);
        if width < WIDTH {
            panel.fill(PanelRow::default());
        }
        if right.strides[1] != 1 {
            for (column, values) in right.values[first * inner..].chunks_exact(inner).take(WIDTH).enumerate() {
                panel.iter_mut().zip(values).for_each(|(row, &value)| row.0[column] = value);
            }
            continue;
        }
        for (row, values) in panel.iter_mut().zip(right.values.chunks_exact(columns)) {
            match values[first..].first_chunk() {
                Some(values) => row.0 = *values,
                None => row.0[..width].copy_from_slice(&values[first..]),
            }
        }
    });
    memory
}

/// Writes the product to `out`, or adds it if `adds` is set. `left` must have at least [`TILE_ROWS`] rows.
pub(super) fn multiply(out: &mut [f32], adds: bool, left: Matrix<'_>, panels: &[PanelRow]) {
    let [rows, inner] = left.shape;
    let (columns, depth) = (out.len() / rows, inner.div_ceil(inner.div_ceil(BLOCK_SIDE)));
    for (start, block) in (0..inner)
        .step_by(depth)
        .flat_map(|start| (0..columns).step_by(BLOCK_SIDE).map(move |block| (start, block)))
    {
        let depth = depth.min(inner - start);
        for wanted in (0..rows).step_by(TILE_ROWS) {
            // The last tile overlaps the one before it, so that it is full, and skips the rows that are done.
            let first_row = wanted.min(rows - TILE_ROWS);
            let out = &mut out[first_row * columns..][..TILE_ROWS * columns];
            let mut band = Band {
                out,
                done: wanted - first_row,
                adds: adds || start > 0,
                block,
                inner,
                panels: &panels[start..],
                depth,
            };
            if left.strides[1] == 1 {
                let values = &left.values[first_row * inner + start..];
                dispatch!(Level::new(), simd => {
                    let rows: [&[f32]; TILE_ROWS] = std::array::from_fn(|row| &values[row * inner..]);
                    // Slicing each row to `depth` here lets the compiler remove the bounds checks from the inner loop.
                    let [r0, r1, r2, r3, r4, r5] = rows;
                    let (r0, r1, r2) = (&r0[..depth], &r1[..depth], &r2[..depth]);
                    let (r3, r4, r5) = (&r3[..depth], &r4[..depth], &r5[..depth]);
                    band.fill(simd, #[inline(always)] |k| [r0[k], r1[k], r2[k], r3[k], r4[k], r5[k]]);
                });
            } else {
                let values = &left.values[start * rows + first_row..];
                dispatch!(Level::new(), simd => band.fill(simd, #[inline(always)] |k| {
                    *values[k.wrapping_mul(rows)..].first_chunk().expect("the tile is whole")
                }));
            }
        }
    }
}

/// Repeats `body` for each row of a tile. The accumulators stay in registers only if the loop is unrolled.
macro_rules! for_each_row {
    ($row:ident => $body:expr) => {
        for_each_row!($row in 0 1 2 3 4 5 => $body)
    };
    ($row:ident in $($number:literal)+ => $body:expr) => {
        $({
            let $row: usize = $number;
            $body;
        })+
    };
}

/// A strip of [`TILE_ROWS`] output rows, and the block of the right factor that contributes to it.
struct Band<'a> {
    /// The output rows, at full width.
    out: &'a mut [f32],
    /// The number of leading rows to skip, because the previous band computed them.
    done: usize,
    adds: bool,
    /// The block's first column.
    block: usize,
    /// The packed right factor, from the block's first row on. Each panel has `inner` rows, and the block covers
    /// `depth` of them.
    panels: &'a [PanelRow],
    inner: usize,
    depth: usize,
}

impl Band<'_> {
    /// Computes the band. `left(k)` returns the left factor's values that multiply row `k` of the block.
    #[inline(always)]
    fn fill<S: Simd>(&mut self, simd: S, left: impl Fn(usize) -> [f32; TILE_ROWS] + Copy) {
        let columns = self.out.len() / TILE_ROWS;
        for first in (self.block..columns.min(self.block + BLOCK_SIDE)).step_by(WIDTH) {
            match (columns - first > LANES, self.adds) {
                (true, true) => self.fill_tile::<S, true, true>(simd, first, left),
                (true, false) => self.fill_tile::<S, true, false>(simd, first, left),
                (false, true) => self.fill_tile::<S, false, true>(simd, first, left),
                (false, false) => self.fill_tile::<S, false, false>(simd, first, left),
            }
        }
    }

    /// Computes the tile at column `first`: both of its vectors if `IS_WIDE`, and otherwise only the first.
    #[inline(always)]
    fn fill_tile<S: Simd, const IS_WIDE: bool, const ADDS: bool>(
        &mut self,
        simd: S,
        first: usize,
        left: impl Fn(usize) -> [f32; TILE_ROWS],
    ) {
        let panel = &self.panels[first / WIDTH * self.inner..][..self.depth];
        let columns = self.out.len() / TILE_ROWS;
        for_each_row!(row => prefetch::line(self.out, row * columns + first + WIDTH - 1));
        let mut sums = [[f32x8::splat(simd, 0.0); 2]; TILE_ROWS];
        for (k, PanelRow(values)) in panel.iter().enumerate() {
            let (low, high) = (
                f32x8::from_slice(simd, &values[..LANES]),
                f32x8::from_slice(simd, &values[LANES..]),
            );
            let factors = left(k);
            for_each_row!(row => {
                let factor = f32x8::splat(simd, factors[row]);
                sums[row][0] = low.mul_add(factor, sums[row][0]);
                if IS_WIDE {
                    sums[row][1] = high.mul_add(factor, sums[row][1]);
                }
            });
        }
        let len = WIDTH.min(columns - first);
        // A fast path for full tiles, which are nearly all. The branches below would take a tenth of their time.
        if self.done == 0 && len == if IS_WIDE { WIDTH } else { LANES } {
            for_each_row!(row => {
                let out = &mut self.out[row * columns + first..][..if IS_WIDE { WIDTH } else { LANES }];
                store(simd, &mut out[..LANES], sums[row][0], ADDS);
                if IS_WIDE {
                    store(simd, &mut out[LANES..], sums[row][1], ADDS);
                }
            });
            return;
        }
        for_each_row!(row => if row >= self.done {
            let (low, high) = self.out[row * columns + first..][..len].split_at_mut(len.min(LANES));
            store(simd, low, sums[row][0], ADDS);
            if IS_WIDE {
                store(simd, high, sums[row][1], ADDS);
            }
        });
    }
}

/// Writes or adds `sums` to `out`, which may be shorter than a vector.
#[inline(always)]
fn store<S: Simd>(simd: S, out: &mut [f32], sums: f32x8<S>, adds: bool) {
    if out.len() == LANES {
        return if adds { sums + f32x8::from_slice(simd, out) } else { sums }.store_slice(out);
    }
    let mut values = [0.0; LANES];
    sums.store_slice(&mut values);
    for (out, sum) in out.iter_mut().zip(values) {
        *out = if adds { sum + *out } else { sum };
    }
}
