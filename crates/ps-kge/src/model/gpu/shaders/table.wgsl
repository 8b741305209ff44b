// Shared by the kernels that work on one chunk of a table. They have one thread for each value of a row.

const THREADS = 256u;
const PI = 3.14159265;

const NOWHERE = 0xffffffffu;

// The offset of the record of a slot's row in this chunk, or NOWHERE if the row is not in this chunk.
fn record_of(slot: u32) -> u32 {
    let row = words[args.rows_at + slot] - args.first_row;
    return select(NOWHERE, row * args.record_len, row < args.rows);
}

// (cos, sin) by Taylor series, as on the CPU. WGSL guarantees its built-in functions only to 2^-11.
fn unit(angle: f32) -> vec2f {
    let half_turns = round(angle / PI);
    let x = angle - half_turns * PI;
    var series = vec2f(1.0);
    series = 1.0 - x * x * series / vec2f(90.0, 110.0);
    series = 1.0 - x * x * series / vec2f(56.0, 72.0);
    series = 1.0 - x * x * series / vec2f(30.0, 42.0);
    series = 1.0 - x * x * series / vec2f(12.0, 20.0);
    series = 1.0 - x * x * series / vec2f(2.0, 6.0);
    return select(1.0, -1.0, (i32(half_turns) & 1) == 1) * vec2f(1.0, x) * series;
}
