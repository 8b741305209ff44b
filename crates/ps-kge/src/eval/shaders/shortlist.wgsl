// Lists the candidates that score above each query's threshold, in order, so that only those are downloaded. `found` is
// interleaved: every query's first match, then every query's second, and so on.

struct Found {
    candidate: u32,
    score: f32,
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let query = group_number(id) * THREADS + thread;
    if query >= args.queries {
        return;
    }
    var count = 0u;
    for (var candidate = 0u; candidate < candidates(); candidate++) {
        let own = score(query, candidate);
        if own > thresholds[query] {
            found[count * args.queries + query] = Found(candidate, own);
            count++;
        }
    }
    counts[query] = count;
}
