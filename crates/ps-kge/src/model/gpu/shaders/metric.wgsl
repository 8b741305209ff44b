// Compares a query with a candidate: by dot product, or by distance if IS_L2 or IS_L1 is set.

// The terms that four components add to the metric's sum.
fn terms(query: vec4f, candidate: vec4f) -> vec4f {
    let gap = query - candidate;
    if IS_L2 {
        return gap * gap;
    } else if IS_L1 {
        return abs(gap);
    }
    return query * candidate;
}

fn scores_of(sums: vec4f) -> vec4f {
    if IS_L2 {
        // Unlike `max`, `select` preserves NaN.
        return -L2_SCALE * sqrt(select(sums, vec4f(MIN_SQUARE), sums < vec4f(MIN_SQUARE)));
    } else if IS_L1 {
        return -L1_SCALE * sums;
    }
    return sums;
}

fn score_of(sum: f32) -> f32 {
    return scores_of(vec4f(sum)).x;
}

// Turns `grads`, the gradients of `scores`, into coefficients. A query's gradient is its coefficient times
// `query_direction`, and a candidate's is the coefficient times `candidate_direction`.
fn coefficients_of(grads: vec4f, scores: vec4f) -> vec4f {
    if IS_L2 {
        return -L2_SCALE * L2_SCALE * grads / scores;
    } else if IS_L1 {
        return L1_SCALE * grads;
    }
    return grads;
}

fn query_direction(query: vec4f, candidate: vec4f) -> vec4f {
    if IS_L2 {
        return candidate - query;
    } else if IS_L1 {
        return select(vec4f(-1.0), vec4f(1.0), candidate >= query);
    }
    return candidate;
}

fn candidate_direction(query: vec4f, candidate: vec4f) -> vec4f {
    return select(query, -query_direction(query, candidate), IS_L2 || IS_L1);
}
