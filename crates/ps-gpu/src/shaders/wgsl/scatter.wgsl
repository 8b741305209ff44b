// Sets each record's weights to its one source, resets its optimizer state, and clears its divergence mark.

@compute @workgroup_size(GROUP_SIZE)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let record = id.x / p.width;
    let column = id.x % p.width;
    if record >= p.records {
        return;
    }
    let slot = slot_of(record);
    if column == 0u && slot / 32u < arrayLength(&diverged.marks) {
        atomicAnd(&diverged.marks[slot / 32u], ~(1u << (slot % 32u)));
    }
    weights[slot * p.width + column] = gradient[p.gradient_at + record * p.width + column];
    for (var at = column; at < p.state_width; at += p.width) {
        state[slot * p.state_width + at] = Lanes(p.initial_state);
    }
}
