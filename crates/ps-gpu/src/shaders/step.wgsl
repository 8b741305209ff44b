// Applies `rule` with one thread for each Lanes of weights.

@compute @workgroup_size(GROUP_SIZE)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let record = id.x / p.width;
    let column = id.x % p.width;
    if record >= p.records {
        return;
    }
    let weight_at = p.weights_at + slot_of(record) * p.width + column;
    let state_at = p.state_at + slot_of(record) * p.state_width + column;

    let old_weight = weights[weight_at];
    var old_state: State;
    for (var plane = 0u; plane < PLANES; plane++) {
        old_state[plane] = state[state_at + plane * p.width];
    }
    var new_state = old_state;
    let weight = rule(old_weight, gradient_of(record, column) + p.decay * old_weight, &new_state);

    var exponents = exponent(weight);
    for (var plane = 0u; plane < PLANES; plane++) {
        exponents = max(exponents, exponent(new_state[plane]));
    }
    let finite = exponents != NOT_FINITE;
    weights[weight_at] = select(old_weight, weight, finite);
    for (var plane = 0u; plane < PLANES; plane++) {
        let flushed = select(new_state[plane], Lanes(), exponent(new_state[plane]) == Bits());
        state[state_at + plane * p.width] = select(old_state[plane], flushed, finite);
    }
    count_diverged(exponents);
}
