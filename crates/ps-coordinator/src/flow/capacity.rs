//! Derives a server's default memory limit from the memory that is available to the process.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Memory set aside for code, stacks and the allocator's own use.
const OVERHEAD_BYTES: u64 = 128 << 20;
const LEAST_LIMIT_BYTES: u64 = 16 << 20;

/// The default of [`Limits::memory_bytes`](crate::Limits::memory_bytes): two thirds of the memory that is available to the
/// process. Headroom for requests and a checkpoint's copies take most of the rest.
pub fn default_memory_limit() -> u64 {
    let (mut system, own) = (System::new(), sysinfo::get_current_pid().ok());
    system.refresh_memory();
    let only_own = ProcessesToUpdate::Some(own.as_slice());
    system.refresh_processes_specifics(
        only_own,
        false,
        ProcessRefreshKind::nothing().with_memory(),
    );
    let process = own.and_then(|own| system.process(own));
    let cgroups = [system.cgroup_limits(), process.and_then(sysinfo::Process::cgroup_limits)];
    let bounds = cgroups
        .into_iter()
        .flatten()
        .map(|cgroup| cgroup.total_memory)
        .chain([system.total_memory()]);
    // The system reports 0 for a size that it does not know.
    let capacity = bounds.filter(|&bytes| bytes > 0).chain(process.and_then(resource_room)).min();
    capacity.map_or(u64::MAX, |bytes| {
        LEAST_LIMIT_BYTES.max(bytes.saturating_sub(OVERHEAD_BYTES) / 3 * 2)
    })
}

/// How many more bytes the process's resource limits on address space and data allow.
#[cfg(target_os = "linux")]
fn resource_room(process: &sysinfo::Process) -> Option<u64> {
    use rustix::process::{Resource, getrlimit};

    let addresses =
        getrlimit(Resource::As).current.map(|limit| limit.saturating_sub(process.virtual_memory()));
    #[cfg(target_env = "gnu")]
    if addresses.is_some() {
        // Each extra arena of glibc's allocator would reserve 64 MiB of address space, with up to eight a core.
        #[expect(unsafe_code, reason = "glibc has no other way to set this in a running process")]
        // SAFETY: `mallopt` only sets a parameter, under the allocator's own lock.
        let _ = unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    let data =
        getrlimit(Resource::Data).current.map(|limit| limit.saturating_sub(process.memory()));
    addresses.into_iter().chain(data).min()
}

/// Only Linux enforces the resource limits on memory.
#[cfg(not(target_os = "linux"))]
fn resource_room(_: &sysinfo::Process) -> Option<u64> {
    None
}
