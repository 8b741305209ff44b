// What every kernel shares. The host puts these before it:
//   Lanes and Bits   vec4f and vec4u, or f32 and u32
//   PLANES           how many values of state each weight has
//   OPTION           whether SGD is Nesterov's, or RMSprop is centred

// Lengths and offsets count Lanes, except those into `words`.
struct Params {
    records: u32,
    width: u32,
    state_width: u32,
    weights_at: u32,
    state_at: u32,
    gradient_at: u32,
    items_at: u32,
    sources_at: u32,
    rate: f32,
    decay: f32,
    shrink: f32,
    momentum: f32,
    gain1: f32,
    keep2: f32,
    gain2: f32,
    unbias2: f32,
    epsilon: f32,
    threshold: f32,
    initial_state: f32,
    unused: f32,
}

@group(0) @binding(0) var<uniform> p: Params;
// From items_at, three words for each record: its slot, its first source and the end of its sources.
// From sources_at, two words for each source: its record in `gradient`, and its scale.
@group(0) @binding(1) var<storage, read> words: array<u32>;
@group(0) @binding(2) var<storage, read> gradient: array<Lanes>;
@group(0) @binding(3) var<storage, read_write> weights: array<Lanes>;
@group(0) @binding(4) var<storage, read_write> state: array<Lanes>;
@group(0) @binding(5) var<storage, read_write> diverged: atomic<u32>;

alias State = array<Lanes, 3>;

const GROUP_SIZE = 256u;

fn slot_of(record: u32) -> u32 {
    return words[p.items_at + 3u * record];
}

// The sum of a record's sources, in order. That is the mean of a sync step, and clipping.
fn gradient_of(record: u32, column: u32) -> Lanes {
    let item = p.items_at + 3u * record;
    var sum = Lanes();
    for (var source = words[item + 1u]; source < words[item + 2u]; source++) {
        let at = p.sources_at + 2u * source;
        sum += bitcast<f32>(words[at + 1u]) * gradient[p.gradient_at + words[at] * p.width + column];
    }
    return sum;
}

// Compilers assume that floats are finite and fold `x != x` away, so only the bits can tell.
fn exponent(value: Lanes) -> Bits {
    return bitcast<Bits>(value) & Bits(0x7f800000u);
}

const NOT_FINITE = Bits(0x7f800000u);

// Counts the lanes whose largest exponent says that they are not finite.
fn count_diverged(exponents: Bits) {
    let failed = exponents == NOT_FINITE;
    if any(failed) {
        atomicAdd(&diverged, u32(total(Lanes(failed))));
    }
}
