// The self-adversarial loss -ln σ(margin + s) - Σ pᵢ ln σ(-margin - nᵢ), where p is the softmax of the negative
// samples' scores and gets no gradient. The totals are that softmax's denominator, and the sum before division by it.

// ln(1 + eˣ)
fn softplus(x: vec4f) -> vec4f {
    return max(x, vec4f()) + log(1.0 + flushed_exp(-abs(x)));
}

fn sigmoid(x: vec4f) -> vec4f {
    let small = flushed_exp(-abs(x));
    return select(vec4f(1.0), small, x < vec4f()) / (1.0 + small);
}

// The softmax's denominator is at least 1, unless every negative sample is masked.
fn denominator(stats: ScoreStats) -> f32 {
    return max(stats.totals.x, 1.0);
}

fn loss_terms(stats: ScoreStats, scores: vec4f) -> mat2x4f {
    let weights = flushed_exp(scores - stats.top);
    return mat2x4f(weights, weights * softplus(scores + args.margin));
}

fn loss_and_grad(stats: ScoreStats) -> vec2f {
    let own = vec4f(-args.margin - stats.answer_score);
    return vec2f(softplus(own).x + stats.totals.y / denominator(stats), -sigmoid(own).x);
}

fn grads(stats: ScoreStats, scores: vec4f) -> vec4f {
    return flushed_exp(scores - stats.top) * sigmoid(scores + args.margin) / denominator(stats);
}
