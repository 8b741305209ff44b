//! The tiled matrix product against plain sums.

use ps_gpu::advanced::{Matrix, Product, Queue, Tiling};

use crate::rig::noise;

/// Checks every 97th result, of factors that are stored plainly and transposed.
fn check(queue: &mut Queue, sizes @ [rows, columns, inner]: [usize; 3], tiling: Tiling) {
    let (left, right) = (noise(1, rows * inner), noise(2, inner * columns));
    let [left_array, right_array, out] =
        [left.len(), right.len(), tiling.splits() * rows * columns]
            .map(|len| queue.array(len).unwrap());
    queue.write(&left_array, 0, &left).unwrap();
    queue.write(&right_array, 0, &right).unwrap();

    for flips @ [flips_left, flips_right] in [[false, false], [false, true], [true, false]] {
        let view = |array, [rows, columns]: [usize; 2], is_flipped: bool| {
            if is_flipped {
                Matrix::new(array, 0, [columns, rows]).transposed()
            } else {
                Matrix::new(array, 0, [rows, columns])
            }
        };
        let product = Product::new(
            view(&left_array, [rows, inner], flips_left),
            view(&right_array, [inner, columns], flips_right),
        );
        queue.run(&product.kernel(queue, tiling, &out, 0).unwrap(), 0);
        let mut parts = vec![0.0; tiling.splits() * rows * columns];
        queue.read([(&out, &mut parts[..])]).unwrap();

        for place in (0..rows * columns).rev().step_by(97) {
            let (i, j) = (place / columns, place % columns);
            let term = |k: usize| {
                f64::from(left[if flips_left { k * rows + i } else { i * inner + k }])
                    * f64::from(right[if flips_right { j * inner + k } else { k * columns + j }])
            };
            let expected: f64 = (0..inner).map(term).sum();
            let actual: f32 = parts[place..].iter().step_by(rows * columns).sum();
            assert!(
                (f64::from(actual) - expected).abs() < 1e-4,
                "{sizes:?}, {flips:?}, [{i}, {j}]: {actual}, not {expected}"
            );
        }
    }
}

#[test]
fn small_and_large_tiles_give_the_plain_sums_at_every_edge() {
    let mut queue = Queue::new(&gpu!()).unwrap();
    // The last has enough results for 8 × 8 of them a thread.
    for sizes in [[4, 4, 4], [68, 132, 20], [2820, 2828, 20]] {
        check(&mut queue, sizes, Tiling::whole(sizes));
    }
}

#[test]
fn the_splits_of_a_long_inner_dimension_add_up_to_the_product() {
    let sizes = [68, 36, 1004];
    assert!(Tiling::split(sizes).splits() > 2);
    check(&mut Queue::new(&gpu!()).unwrap(), sizes, Tiling::split(sizes));
}
