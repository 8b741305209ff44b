//! Finds out how many connections the process has file descriptors for.

/// Raises the soft limit, and returns how many descriptors are left for connections.
#[cfg(unix)]
pub(crate) fn available(wanted: usize) -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    /// For a checkpoint's file on each of the most shards, the journal, and the rest of the program.
    const RESERVED: usize = ps_core::limits::MAX_SHARDS + 32;

    let used = RESERVED + std::fs::read_dir("/dev/fd").map_or(0, Iterator::count);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let needed = maximum.unwrap_or(u64::MAX).min((used + wanted) as u64);
    if current.is_some_and(|current| current < needed) {
        // If this fails, the old limit holds.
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
