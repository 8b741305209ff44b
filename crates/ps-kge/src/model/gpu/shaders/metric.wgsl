// How a query is compared with a candidate: by their dot product, unless IS_L2 or IS_L1.

// What four values of each add to their sum.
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
        // Unlike `max`, this leaves a sum that is not a number as it is.
        return -L2_SCALE * sqrt(select(sums, vec4f(LEAST_SQUARE), sums < vec4f(LEAST_SQUARE)));
    } else if IS_L1 {
        return -L1_SCALE * sums;
    }
    return sums;
}

fn score_of(sum: f32) -> f32 {
    return scores_of(vec4f(sum)).x;
}

// A query's gradient is its pull times `toward`, for derivatives `slopes` by its `scores`.
fn pulls_of(slopes: vec4f, scores: vec4f) -> vec4f {
    if IS_L2 {
        return -L2_SCALE * L2_SCALE * slopes / scores;
    } else if IS_L1 {
        return L1_SCALE * slopes;
    }
    return slopes;
}

fn toward(query: vec4f, candidate: vec4f) -> vec4f {
    if IS_L2 {
        return candidate - query;
    } else if IS_L1 {
        return select(vec4f(-1.0), vec4f(1.0), candidate >= query);
    }
    return candidate;
}

// The same for the candidate's gradient.
fn back_toward(query: vec4f, candidate: vec4f) -> vec4f {
    return select(query, -toward(query, candidate), IS_L2 || IS_L1);
}
