// Counts the candidates that outscore each query's answer. A first tile holds the answers and records their scores.

struct Tally {
    answer_score: f32,
    // 2 for each candidate that has scored higher, and 1 for each tie.
    half_ranks: atomic<u32>,
    // The range of `known` with the query's known answers that are still to be filtered out, in ascending order.
    next: u32,
    end: u32,
}

fn half_ranks_of(score: f32, answer_score: f32) -> u32 {
    return u32(score > answer_score) + u32(score >= answer_score);
}

// Each thread takes one query and SLICE candidates. Integer atomics give the same total in any order.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let number = group_number(id) * THREADS + thread;
    let query = number % args.queries;
    let start = number / args.queries * SLICE;
    let end = min(start + SLICE, candidates());
    if args.holds_answers == 1u {
        if start == 0u {
            tallies[query].answer_score = score(query, query);
        }
        return;
    }
    let answer_score = tallies[query].answer_score;
    var half_ranks = 0u;
    for (var candidate = start; candidate < end; candidate++) {
        half_ranks += half_ranks_of(score(query, candidate), answer_score);
    }
    // The first slice subtracts the known answers of the whole tile. Its own count may wrap around, but the total is
    // right.
    if start == 0u {
        var next = tallies[query].next;
        for (; next < tallies[query].end && known[next] - first_entity() < candidates(); next++) {
            half_ranks -= half_ranks_of(score(query, known[next] - first_entity()), answer_score);
        }
        tallies[query].next = next;
    }
    atomicAdd(&tallies[query].half_ranks, half_ranks);
}
