// What every kernel with an optimizer's rule shares. It needs `p: Params` and `fn note_diverged(weights: u32)`.
// The host puts these before it:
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

alias State = array<Lanes, 3>;

// Shader compilers assume that floats are finite and fold `x != x` away, so finiteness is tested on the exponent bits.
fn exponent(value: Lanes) -> Bits {
    return bitcast<Bits>(value) & Bits(0x7f800000u);
}

const NOT_FINITE = Bits(0x7f800000u);

// Counts the lanes whose largest exponent says that they are not finite.
fn count_diverged(exponents: Bits) {
    let failed = exponents == NOT_FINITE;
    if any(failed) {
        note_diverged(u32(total(Lanes(failed))));
    }
}
