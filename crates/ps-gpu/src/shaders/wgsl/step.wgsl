// Applies `rule` with one thread for each Lanes of weights.

@compute @workgroup_size(GROUP_SIZE)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let record = id.x / p.width;
    let column = id.x % p.width;
    if record >= p.records {
        return;
    }
    own_slot = slot_of(record);
    let weight_at = p.weights_at + own_slot * p.width + column;
    let state_at = p.state_at + own_slot * p.state_width + column;

    var moments: State;
    for (var plane = 0u; plane < PLANES; plane++) {
        moments[plane] = state[state_at + plane * p.width];
    }
    weights[weight_at] = guarded_step(weights[weight_at], gradient_of(record, column), &moments);
    for (var plane = 0u; plane < PLANES; plane++) {
        state[state_at + plane * p.width] = moments[plane];
    }
}
