//! Derives independent seeds from one seed, with identical results on every platform and in every release.

/// Derives a child seed from `seed` and a number.
pub fn derive(seed: u64, number: u64) -> u64 {
    scramble(scramble(seed) ^ number)
}

/// Derives a child seed from `seed` and a name.
pub fn derive_named(seed: u64, name: &str) -> u64 {
    name.bytes().fold(seed, |seed, byte| derive(seed, byte.into()))
}

/// One round of `SplitMix64` (Steele, Lea and Flood 2014): a bijection in which each input bit affects every output
/// bit.
pub(crate) fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
