// Reads a row as `args.rank` complex numbers, each a vec2f. A real model stores no imaginary parts, and reads them as
// 0.

// The offsets of the real part and the imaginary part of a row's component k.
fn places(row: u32, k: u32) -> vec2u {
    return row * args.stride + k + vec2u(0u, select(0u, args.rank, IS_COMPLEX));
}

fn number(real: f32, imaginary: f32) -> vec2f {
    return vec2f(real, select(0.0, imaginary, IS_COMPLEX));
}

// One component of each of an example's three rows. `given` is the query entity.
struct Triple {
    given: vec2f,
    relation: vec2f,
    answer: vec2f,
}

fn triple_of(example: u32, k: u32) -> Triple {
    let own = places(example, k);
    let answer = places(args.examples + example, k);
    return Triple(
        number(entities[own.x], entities[own.y]),
        number(relations[own.x], relations[own.y]),
        number(entities[answer.x], entities[answer.y]),
    );
}
