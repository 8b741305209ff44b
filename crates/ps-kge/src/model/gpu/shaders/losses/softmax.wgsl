// The softmax loss -ln(eˢ / (eˢ + E / K · Σ exp(nᵢ))), where `args.sampling_correction` is ln(E / K). The first total
// is the sum of the exponentials, and the second is unused.

// The value that is subtracted from every score, so that no exponential overflows.
fn shift(standing: Standing) -> f32 {
    return max(standing.top, standing.truth - args.handicap);
}

fn denominator(standing: Standing) -> f32 {
    return standing.totals.x + exp(standing.truth - args.handicap - shift(standing));
}

fn addends(standing: Standing, scores: vec4f) -> mat2x4f {
    return mat2x4f(flushed_exp(scores - shift(standing)), vec4f());
}

fn outcome(standing: Standing) -> vec2f {
    let gap = shift(standing) - (standing.truth - args.handicap);
    return vec2f(log(denominator(standing)) + gap, -standing.totals.x / denominator(standing));
}

fn slopes(standing: Standing, scores: vec4f) -> vec4f {
    return flushed_exp(scores - shift(standing)) / denominator(standing);
}
