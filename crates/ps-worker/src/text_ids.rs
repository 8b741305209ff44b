//! Turns text ids into row keys.

use twox_hash::XxHash3_64;

/// The row key of a text id: the 64-bit XXH3 hash of its bytes, with seed 0. The key is the same on every host and in
/// every release. Among a hundred million ids, the chance that any two share a key is about 1 in 3,700.
///
/// ```
/// assert_eq!(ps_worker::hash_id(""), 0x2d06_8005_38d3_94c2);
/// ```
pub fn hash_id(id: impl AsRef<[u8]>) -> u64 {
    XxHash3_64::oneshot(id.as_ref())
}

/// The [key](hash_id) of each of `ids`.
pub fn hash_ids(ids: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u64> {
    ids.into_iter().map(hash_id).collect()
}
