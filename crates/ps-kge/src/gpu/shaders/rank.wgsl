// Counts the rivals that beat each query's answer. A first tile, which holds the answers, gives their scores.

struct Tally {
    truth: f32,
    // Two for each rival that has scored higher, and one for each tie.
    halves: u32,
    // The right answers in `known` that are still to come, in rising order.
    next: u32,
    end: u32,
}

fn halves_of(score: f32, truth: f32) -> u32 {
    return u32(score > truth) + u32(score >= truth);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let query = group_number(id) * THREADS + thread;
    if query >= args.queries {
        return;
    }
    if args.holds_answers == 1u {
        tallies[query].truth = score(query, query);
        return;
    }
    var tally = tallies[query];
    for (var candidate = 0u; candidate < candidates(); candidate++) {
        tally.halves += halves_of(score(query, candidate), tally.truth);
    }
    for (; tally.next < tally.end && known[tally.next] - first_entity() < candidates(); tally.next++) {
        tally.halves -= halves_of(score(query, known[tally.next] - first_entity()), tally.truth);
    }
    tallies[query] = tally;
}
