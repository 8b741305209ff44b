// What every kernel with an optimizer's rule shares. It needs `p: Params` and `fn note_diverged(weights: u32)`.
// The host puts these before it:
//   Lanes and Bits   vec4f and vec4u, or f32 and u32
//   Params           the struct of `params.rs`
//   PLANES           how many values of state each weight has
//   OPTION           whether SGD is Nesterov's, or RMSprop is centred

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
