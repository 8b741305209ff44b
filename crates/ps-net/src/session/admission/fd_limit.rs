//! Finds out how many connections the process has file descriptors for.

/// Raises the soft limit towards room for `wanted` connections, and returns how many descriptors are left for them.
#[cfg(unix)]
pub(crate) fn available(wanted: usize) -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    /// Kept back for one checkpoint file per shard, the journal, and the rest of the program.
    const RESERVED: usize = ps_core::limits::MAX_SHARDS + 32;

    let used = RESERVED + std::fs::read_dir("/dev/fd").map_or(0, Iterator::count);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let needed = maximum.unwrap_or(u64::MAX).min((used + wanted) as u64);
    if current.is_some_and(|current| current < needed) {
        // On failure the old limit stays, and the result below reflects that.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum });
    }
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| (limit as usize).saturating_sub(used))
}

/// Other systems have no such limit.
#[cfg(not(unix))]
pub(crate) fn available(wanted: usize) -> usize {
    wanted
}
