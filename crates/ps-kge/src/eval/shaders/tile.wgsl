// What the ranking kernels share. Neighbouring threads take neighbouring queries, and `sums` has a row for each candidate.

const THREADS = 64u;

// The first entity of this tile, and how many candidates it has.
fn first_entity() -> u32 {
    return tile[0];
}

fn candidates() -> u32 {
    return tile[1];
}

fn score(query: u32, candidate: u32) -> f32 {
    return score_of(sums[candidate * args.queries + query]);
}
