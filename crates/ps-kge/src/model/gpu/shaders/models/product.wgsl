// Composition by elementwise product, for ComplEx, DistMult and RotatE.

fn times(a: vec2f, b: vec2f) -> vec2f {
    return vec2f(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

fn times_conjugate(a: vec2f, b: vec2f) -> vec2f {
    return times(a, vec2f(b.x, -b.y));
}

// The vector that candidate entities are scored against.
fn query(row: Triple) -> vec2f {
    return times(row.given, row.relation);
}

fn query_backward(row: Triple, grad: vec2f) -> Triple {
    return Triple(times_conjugate(grad, row.relation), times_conjugate(grad, row.given), vec2f());
}

// The vector that candidate relations are scored against.
fn pair(row: Triple) -> vec2f {
    return times_conjugate(row.answer, row.given);
}

fn pair_backward(row: Triple, grad: vec2f) -> Triple {
    return Triple(times_conjugate(row.answer, grad), vec2f(), times(grad, row.given));
}
