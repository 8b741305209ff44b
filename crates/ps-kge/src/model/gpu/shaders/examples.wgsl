// Shared by the kernels that have one workgroup for each example.

const THREADS = 64u;
const LOWEST = -3.0e38;

// The number of examples in this batch, which may be less than `args.examples`.
fn batch_len() -> u32 {
    return words[0];
}

fn regularization() -> f32 {
    return bitcast<f32>(words[1]);
}

var<workgroup> by_thread: array<vec3f, THREADS>;
var<workgroup> by_eight: array<vec3f, THREADS / 8u>;

fn merge(a: vec3f, b: vec3f) -> vec3f {
    return vec3f(a.xy + b.xy, max(a.z, b.z));
}

// A workgroup reduction in a fixed order. Every thread gets the sums of x and y, and the maximum of z.
fn reduce(thread: u32, value: vec3f) -> vec3f {
    by_thread[thread] = value;
    workgroupBarrier();
    if thread < THREADS / 8u {
        var part = value;
        for (var other = thread + 8u; other < THREADS; other += 8u) {
            part = merge(part, by_thread[other]);
        }
        by_eight[thread] = part;
    }
    workgroupBarrier();
    var whole = by_eight[0];
    for (var other = 1u; other < THREADS / 8u; other++) {
        whole = merge(whole, by_eight[other]);
    }
    return whole;
}
