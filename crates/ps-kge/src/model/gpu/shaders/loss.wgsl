// Computes one example's loss. Replaces the example's `sums` by gradient coefficients, and writes the gradients of the
// answer's score.
//
// A file in `losses/` defines three functions: `loss_terms` gives two terms to sum over the negative samples,
// `loss_and_grad` the loss and the gradient of the answer's score, and `grads` the gradients of the other scores.

// A summary of one example's scores.
struct ScoreStats {
    answer_score: f32,
    // The highest score of a negative sample, or LOWEST if all are masked.
    top: f32,
    // The sums of the negative samples' `loss_terms`, filled in by the second pass.
    totals: vec2f,
}

// Flushes terms that would be lost in the sum's rounding to 0, which keeps denormals out of the matrix products.
fn flushed_exp(x: vec4f) -> vec4f {
    return select(exp(x), vec4f(), x < vec4f(-40.0));
}

fn total(values: vec4f) -> f32 {
    return (values.x + values.y) + (values.z + values.w);
}

// Which of four candidates count as negative samples. Padding and the answer's own row are masked.
fn are_negatives(quad: u32, answer_row: u32) -> vec4<bool> {
    let at = args.rows_at + args.first_candidate + 4u * quad;
    let rows = vec4u(words[at], words[at + 1u], words[at + 2u], words[at + 3u]);
    return (rows != vec4u(answer_row)) & (4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u(args.negatives));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let example = group_number(id);
    let quads = (args.negatives + 3u) / 4u;
    let sums_at = example * quads;
    if example >= batch_len() {
        // The backward products also read the rows beyond a short batch, so those must be zero.
        for (var quad = thread; quad < quads && example < args.examples; quad += THREADS) {
            sums[sums_at + quad] = vec4f();
        }
        return;
    }
    let answer_row = words[args.rows_at + args.first_answer + example];
    let stride = args.stride / 4u;
    let query_at = (args.first_query + example) * stride;
    let answer_at = (args.first_answer + example) * stride;

    var own = vec4f();
    for (var quad = thread; quad < stride; quad += THREADS) {
        own += terms(queries[query_at + quad], copies[answer_at + quad]);
    }
    var tops = vec4f(LOWEST);
    for (var quad = thread; quad < quads; quad += THREADS) {
        tops = select(tops, max(tops, scores_of(sums[sums_at + quad])), are_negatives(quad, answer_row));
    }
    let first = reduce(thread, vec3f(total(own), 0.0, max(max(tops.x, tops.y), max(tops.z, tops.w))));
    var stats = ScoreStats(score_of(first.x), first.z, vec2f());

    var totals = vec2f();
    for (var quad = thread; quad < quads; quad += THREADS) {
        let both = loss_terms(stats, scores_of(sums[sums_at + quad]));
        let counts = are_negatives(quad, answer_row);
        totals += vec2f(total(select(vec4f(), both[0], counts)), total(select(vec4f(), both[1], counts)));
    }
    stats.totals = reduce(thread, vec3f(totals, 0.0)).xy;

    let share = args.weight / f32(batch_len());
    for (var quad = thread; quad < quads; quad += THREADS) {
        let scores = scores_of(sums[sums_at + quad]);
        let coefficients = coefficients_of(share * grads(stats, scores), scores);
        sums[sums_at + quad] = select(vec4f(), coefficients, are_negatives(quad, answer_row));
    }
    let result = loss_and_grad(stats);
    let coefficient = coefficients_of(vec4f(share * result.y), vec4f(stats.answer_score));
    for (var quad = thread; quad < stride; quad += THREADS) {
        let query = queries[query_at + quad];
        let answer = copies[answer_at + quad];
        query_gradients[(args.first_gradient + example) * stride + quad] = coefficient * query_direction(query, answer);
        gradients[answer_at + quad] = coefficient * candidate_direction(query, answer);
    }
    if thread == 0u {
        losses[example] += args.weight * result.x;
    }
}
