// The softmax loss -ln(eˢ / (eˢ + E / K · Σ exp(nᵢ))), where `args.sampling_correction` is ln(E / K). The first total
// is the sum of the exponentials, and the second is unused.

// The value that is subtracted from every score, so that no exponential overflows.
fn shift(stats: ScoreStats) -> f32 {
    return max(stats.top, stats.answer_score - args.sampling_correction);
}

fn denominator(stats: ScoreStats) -> f32 {
    return stats.totals.x + exp(stats.answer_score - args.sampling_correction - shift(stats));
}

fn loss_terms(stats: ScoreStats, scores: vec4f) -> mat2x4f {
    return mat2x4f(flushed_exp(scores - shift(stats)), vec4f());
}

fn loss_and_grad(stats: ScoreStats) -> vec2f {
    let gap = shift(stats) - (stats.answer_score - args.sampling_correction);
    return vec2f(log(denominator(stats)) + gap, -stats.totals.x / denominator(stats));
}

fn grads(stats: ScoreStats, scores: vec4f) -> vec4f {
    return flushed_exp(scores - shift(stats)) / denominator(stats);
}
