// The margin loss Σ max(0, margin + nᵢ - s) / K. The totals are the sum, and the number of its positive terms.

fn addends(standing: Standing, scores: vec4f) -> mat2x4f {
    let excess = max(scores - (standing.truth - args.margin), vec4f());
    return mat2x4f(excess, vec4f(excess > vec4f()));
}

fn outcome(standing: Standing) -> vec2f {
    return vec2f(1.0, -1.0) * standing.totals / f32(args.negatives);
}

fn slopes(standing: Standing, scores: vec4f) -> vec4f {
    return addends(standing, scores)[1] / f32(args.negatives);
}
