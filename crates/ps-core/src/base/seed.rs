//! Derives independent seeds from one seed, the same on every platform and in every release.

/// A seed for the thing numbered `number` under `seed`.
pub fn derive(seed: u64, number: u64) -> u64 {
    scramble(scramble(seed) ^ number)
}

/// A seed for the thing called `name` under `seed`.
pub fn derive_named(seed: u64, name: &str) -> u64 {
    name.bytes().fold(seed, |seed, byte| derive(seed, byte.into()))
}

/// One round of `SplitMix64` (Steele, Lea and Flood 2014): a bijection that spreads every bit.
pub(crate) fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
