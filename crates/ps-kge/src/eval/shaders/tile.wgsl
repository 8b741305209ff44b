// Shared by the ranking kernels. `sums` has a row for each candidate, so adjacent threads, which take adjacent queries,
// read adjacent memory.

const THREADS = 64u;

// The id of this tile's first candidate.
fn first_entity() -> u32 {
    return tile[0];
}

// The number of candidates in this tile.
fn candidates() -> u32 {
    return tile[1];
}

fn score(query: u32, candidate: u32) -> f32 {
    return score_of(sums[candidate * args.queries + query]);
}
