//! Tiled matrix products, generalized so that any element-wise term can take the place of the multiplication.

use std::time::{Duration, Instant};

use ps_core::Result;

use super::{Array, Kernel, Queue};
use crate::device::Gpu;

/// A tile's extent along the inner dimension, and its side with 4 × 4 and with 8 × 8 results for each thread. These
/// must match `product.wgsl`.
const DEPTH: usize = 16;
const NARROW_SIDE: usize = 64;
const WIDE_SIDE: usize = 128;

/// About four workgroups for each multiprocessor of the largest GPUs.
const WANTED_GROUPS: usize = 512;
const MAX_SPLITS: usize = 16;
/// Lavapipe silently ends a shader's loops after 65,535 iterations.
const LONGEST_SPLIT: usize = DEPTH << 15;

/// A row-major matrix in an [`Array`]. The offset and both dimensions are multiples of 4.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    array: &'a Array,
    start: usize,
    /// The rows and columns as stored, before any transposition.
    shape: [usize; 2],
    is_transposed: bool,
}

impl<'a> Matrix<'a> {
    /// The `rows` × `columns` matrix that starts at row `first` of `array`.
    pub fn new(array: &'a Array, first: usize, [rows, columns]: [usize; 2]) -> Self {
        assert!(rows.is_multiple_of(4) && columns.is_multiple_of(4));
        Self { array, start: first * columns, shape: [rows, columns], is_transposed: false }
    }

    /// The transpose, as a view of the same memory.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    fn sides(self) -> [usize; 2] {
        let [rows, columns] = self.shape;
        if self.is_transposed { [columns, rows] } else { [rows, columns] }
    }
}

/// How a product is divided among workgroups. The tiling depends on the sizes alone, and so does the order of every
/// sum, which makes results reproducible.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    sizes: [usize; 3],
    is_wide: bool,
    /// Each split's extent along the inner dimension.
    split_len: usize,
}

impl Tiling {
    /// The tiling for the sizes `[rows, columns, inner]` in which one thread computes each result's whole sum.
    pub fn whole(sizes @ [_, _, inner]: [usize; 3]) -> Self {
        assert!(inner <= LONGEST_SPLIT);
        Self { sizes, is_wide: tiles(sizes, WIDE_SIDE) >= WANTED_GROUPS, split_len: inner }
    }

    /// Like [`whole`](Self::whole), but splits the inner dimension if the result is too small to fill a GPU.
    pub fn split(sizes @ [_, _, inner]: [usize; 3]) -> Self {
        let most = |least_len: usize| (inner / least_len).clamp(1, MAX_SPLITS);
        let is_wide = tiles(sizes, WIDE_SIDE) * most(4 * WIDE_SIDE) >= WANTED_GROUPS;
        let side = if is_wide { WIDE_SIDE } else { NARROW_SIDE };
        let splits = (WANTED_GROUPS / tiles(sizes, side)).clamp(1, most(2 * side));
        Self {
            sizes,
            is_wide,
            split_len: inner.div_ceil(splits).next_multiple_of(DEPTH).min(LONGEST_SPLIT),
        }
    }

    /// How many partial results are written, one after another. The kernel that reads them must add them up.
    pub fn splits(self) -> usize {
        self.sizes[2].div_ceil(self.split_len)
    }
}

fn tiles([rows, columns, _]: [usize; 3], side: usize) -> usize {
    rows.div_ceil(side) * columns.div_ceil(side)
}

/// `out[i, j] = Σₖ term(left[i, k], right[k, j], own[i, j])`
#[derive(Clone, Copy, Debug)]
pub struct Product<'a> {
    /// The left factor, of `rows` × `inner`.
    pub left: Matrix<'a>,
    /// The right factor, of `inner` × `columns`.
    pub right: Matrix<'a>,
    /// A WGSL expression of `a`, `b` and `own`, which are `vec4f`. Tiles are padded with zeros, so the term must be 0
    /// where `a` and `b` are both 0.
    pub term: &'a str,
    /// A third operand with the shape of the result, if `term` uses `own`.
    pub own: Option<Matrix<'a>>,
}

impl<'a> Product<'a> {
    /// The ordinary product.
    pub fn new(left: Matrix<'a>, right: Matrix<'a>) -> Self {
        Self { left, right, term: "a * b", own: None }
    }

    /// The kernel that writes each split's result into `out`, from row `first` on.
    pub fn kernel(
        self,
        queue: &Queue,
        tiling: Tiling,
        out: &Array,
        first: usize,
    ) -> Result<Kernel> {
        let Self { left, right, term, own } = self;
        let sizes @ [rows, columns, inner] = tiling.sizes;
        assert_eq!([left.sides(), right.sides()], [[rows, inner], [inner, columns]]);
        assert!(own.is_none_or(|own| !own.is_transposed && own.shape == [rows, columns]));
        // `own` takes as many registers as the results do, which leaves no room for 8 × 8 of each.
        let is_wide = tiling.is_wide && own.is_none();
        let anchor = own.unwrap_or(left);
        queue
            .kernel("product")
            .source(include_str!("product.wgsl"))
            .source(&format!(
                "fn term(a: vec4f, b: vec4f, own: vec4f) -> vec4f {{ return {term}; }}\n"
            ))
            .constant("WIDE", is_wide)
            .constant("HAS_OWN", own.is_some())
            .constant("LEFT_RUNS_INWARD", !left.is_transposed)
            .constant("RIGHT_RUNS_INWARD", right.is_transposed)
            .number("rows", rows)
            .number("columns", columns)
            .number("inner", inner)
            .number("split_len", tiling.split_len)
            .number("left_at", left.start / 4)
            .number("right_at", right.start / 4)
            .number("own_at", anchor.start / 4)
            .number("out_at", first * columns / 4)
            .reads("left", "array<vec4f>", left.array)
            .reads("right", "array<vec4f>", right.array)
            .reads("owns", "array<vec4f>", anchor.array)
            .writes("out", "array<vec4f>", out)
            .build(tiles(sizes, if is_wide { WIDE_SIDE } else { NARROW_SIDE }) * tiling.splits())
    }
}

/// Measures the floating-point operations a second of large matrix products. Takes under a second on a GPU.
pub fn product_rate(gpu: &Gpu) -> Result<f64> {
    const LEAST_TIME: Duration = Duration::from_millis(200);
    let sizes @ [rows, columns, inner] =
        if gpu.is_software() { [512, 512, 256] } else { [2048, 8192, 1024] };
    let mut queue = Queue::new(gpu)?;
    let [left, right, out] =
        [queue.array(rows * inner)?, queue.array(columns * inner)?, queue.array(rows * columns)?];
    // Multiplying zeros draws less power, which would let the GPU clock higher than on real data.
    let values: Vec<f32> =
        (0..columns * inner).map(|index| (index % 251) as f32 / 251.0 - 0.5).collect();
    queue.write(&left, 0, &values[..rows * inner])?;
    queue.write(&right, 0, &values)?;
    let product = Product::new(
        Matrix::new(&left, 0, [rows, inner]),
        Matrix::new(&right, 0, [columns, inner]).transposed(),
    );
    let kernel = product.kernel(&queue, Tiling::whole(sizes), &out, 0)?;
    let mut time = |times: u32| {
        let start = Instant::now();
        (0..times).for_each(|_| queue.run(&kernel, 0));
        queue.read([(&out, &mut [0.0][..])]).map(|()| start.elapsed())
    };
    time(1)?;
    let mut times = 1;
    loop {
        let elapsed = time(times)?;
        if elapsed >= LEAST_TIME {
            return Ok(
                f64::from(times) * (2 * rows * columns * inner) as f64 / elapsed.as_secs_f64()
            );
        }
        times *= 2;
    }
}
