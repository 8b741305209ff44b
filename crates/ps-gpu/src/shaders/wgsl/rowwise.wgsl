// Row-wise Adagrad, with one workgroup for each row. Its state is one f32 a row, so Lanes is f32.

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
    // Every thread has read the old sum before the first writes the new one.
    storageBarrier();
    workgroupBarrier();

    // Added to a large sum one by one, each share would round away.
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
