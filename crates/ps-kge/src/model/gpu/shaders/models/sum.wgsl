// TransE: a relation moves an entity.

// What entities are compared with.
fn query(row: Triple) -> vec2f {
    return row.given + row.link;
}

fn query_backward(row: Triple, slope: vec2f) -> Triple {
    return Triple(slope, slope, vec2f());
}

// What relations are compared with.
fn pair(row: Triple) -> vec2f {
    return row.answer - row.given;
}

fn pair_backward(row: Triple, slope: vec2f) -> Triple {
    return Triple(-slope, vec2f(), slope);
}
