// Packs records one after another into the buffer that is bound as `state`.

@compute @workgroup_size(GROUP_SIZE)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let record = id.x / p.width;
    if record < p.records {
        state[id.x] = weights[slot_of(record) * p.width + id.x % p.width];
    }
}
