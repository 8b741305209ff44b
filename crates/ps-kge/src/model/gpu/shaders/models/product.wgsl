// ComplEx, DistMult and RotatE: a relation multiplies an entity.

fn times(a: vec2f, b: vec2f) -> vec2f {
    return vec2f(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

fn times_conjugate(a: vec2f, b: vec2f) -> vec2f {
    return times(a, vec2f(b.x, -b.y));
}

// What entities are compared with.
fn query(row: Triple) -> vec2f {
    return times(row.given, row.link);
}

fn query_backward(row: Triple, slope: vec2f) -> Triple {
    return Triple(times_conjugate(slope, row.link), times_conjugate(slope, row.given), vec2f());
}

// What relations are compared with.
fn pair(row: Triple) -> vec2f {
    return times_conjugate(row.answer, row.given);
}

fn pair_backward(row: Triple, slope: vec2f) -> Triple {
    return Triple(times_conjugate(row.answer, slope), vec2f(), times(slope, row.given));
}
