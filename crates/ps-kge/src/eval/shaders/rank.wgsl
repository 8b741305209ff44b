// Counts the rivals that beat each query's answer. A first tile, which holds the answers, gives their scores.

struct Tally {
    truth: f32,
    // Two for each rival that has scored higher, and one for each tie.
    halves: atomic<u32>,
    // The right answers in `known` that are still to come, in rising order.
    next: u32,
    end: u32,
}

fn halves_of(score: f32, truth: f32) -> u32 {
    return u32(score > truth) + u32(score >= truth);
}

// Each thread takes one query and one SLICE of the candidates. Whole numbers add up alike in any order.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let number = group_number(id) * THREADS + thread;
    let query = number % args.queries;
    let start = number / args.queries * SLICE;
    let end = min(start + SLICE, candidates());
    if args.holds_answers == 1u {
        if start == 0u {
            tallies[query].truth = score(query, query);
        }
        return;
    }
    let truth = tallies[query].truth;
    var halves = 0u;
    for (var candidate = start; candidate < end; candidate++) {
        halves += halves_of(score(query, candidate), truth);
    }
    // The first slice takes the whole tile's right answers off. Its own sum may wrap around, but the total does not.
    if start == 0u {
        var next = tallies[query].next;
        for (; next < tallies[query].end && known[next] - first_entity() < candidates(); next++) {
            halves -= halves_of(score(query, known[next] - first_entity()), truth);
        }
        tallies[query].next = next;
    }
    atomicAdd(&tallies[query].halves, halves);
}
