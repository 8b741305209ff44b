// The margin loss Σ max(0, margin + nᵢ - s) / K. The totals are the sum, and the number of its positive terms.

fn loss_terms(stats: ScoreStats, scores: vec4f) -> mat2x4f {
    let excess = max(scores - (stats.answer_score - args.margin), vec4f());
    return mat2x4f(excess, vec4f(excess > vec4f()));
}

fn loss_and_grad(stats: ScoreStats) -> vec2f {
    return vec2f(1.0, -1.0) * stats.totals / f32(args.negatives);
}

fn grads(stats: ScoreStats, scores: vec4f) -> vec4f {
    return loss_terms(stats, scores)[1] / f32(args.negatives);
}
