// Composition by sum, for TransE.

// The vector that candidate entities are scored against.
fn query(row: Triple) -> vec2f {
    return row.given + row.relation;
}

fn query_backward(row: Triple, grad: vec2f) -> Triple {
    return Triple(grad, grad, vec2f());
}

// The vector that candidate relations are scored against.
fn pair(row: Triple) -> vec2f {
    return row.answer - row.given;
}

fn pair_backward(row: Triple, grad: vec2f) -> Triple {
    return Triple(-grad, vec2f(), grad);
}
