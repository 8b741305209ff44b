// Row-wise Adagrad, with one workgroup for each row. The optimizer state is one f32 for each row, so Lanes is f32.

const ROW_THREADS = 64u;

var<workgroup> shares: array<f32, ROW_THREADS>;

@compute @workgroup_size(ROW_THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let record = group.x;
    let slot = slot_of(record);
    own_slot = slot;
    var sum = state[p.state_at + slot];
    var share = 0.0;
    for (var column = thread; column < p.width; column += ROW_THREADS) {
        let g = gradient_of(record, column);
        share += g * (g / f32(p.width));
    }
    shares[thread] = share;
    // Every thread must read the old sum before thread 0 writes the new one.
    storageBarrier();
    workgroupBarrier();

    // The shares are summed first, since each would round away if it were added to a large sum alone.
    var mean = 0.0;
    for (var other = 0u; other < ROW_THREADS; other++) {
        mean += shares[other];
    }
    sum += mean;
    if thread == 0u && exponent(sum) != NOT_FINITE {
        state[p.state_at + slot] = select(sum, 0.0, exponent(sum) == 0u);
    }
    let rate = p.rate / (sqrt(sum) + p.epsilon);
    for (var column = thread; column < p.width; column += ROW_THREADS) {
        let at = p.weights_at + slot * p.width + column;
        let weight = weights[at] - rate * gradient_of(record, column);
        let exponents = max(exponent(weight), exponent(sum));
        weights[at] = select(weights[at], weight, exponents != NOT_FINITE);
        count_diverged(exponents);
    }
}
