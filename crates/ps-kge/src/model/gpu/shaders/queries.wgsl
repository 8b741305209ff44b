// Writes each example's query vector. With relation prediction, the pair vectors follow all the queries.

fn store(row: u32, k: u32, value: vec2f) {
    let at = places(row, k);
    queries[at.x] = value.x;
    if IS_COMPLEX {
        queries[at.y] = value.y;
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let example = group_number(id);
    if example >= batch_len() {
        return;
    }
    for (var k = thread; k < args.rank; k += THREADS) {
        let row = triple_of(example, k);
        store(example, k, query(row));
        if PREDICTS_RELATIONS {
            store(args.examples + example, k, args.pair_scale * pair(row));
        }
    }
}
