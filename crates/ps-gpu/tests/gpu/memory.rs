//! The memory of a server on a device: what is counted, and what happens when there is no more.

use ps_coordinator::ParameterServer;
use ps_gpu::*;

use crate::rig::{INIT, join, noise, start, values};

const MIB: u64 = 1 << 20;
/// Of each shard, as the book says.
const STAGING: u64 = 56 * MIB;

fn allocated(gpu: &Gpu) -> u64 {
    gpu.finish().unwrap();
    gpu.device().generate_allocator_report().map_or(0, |report| report.total_allocated_bytes)
}

#[test]
fn staging_counts_against_the_memory_limit() {
    let gpu = gpu!();
    let limited =
        |bytes| ParameterServer::builder().shards(2).limits(Limits::default().memory_bytes(bytes));
    let refused = limited(STAGING).start_on(|shard| Ok(Box::new(gpu.backend(shard)?)));
    assert!(refused.unwrap_err().to_string().contains("staging buffers"));

    let client = join(&start(&gpu, limited(2 * STAGING + MIB)));
    let create =
        |len: usize| client.create(TableSpec::dense(len, vec![0.0_f32; len], Sgd::default()));
    assert!(matches!(create(1 << 19), Err(Error::OutOfMemory { .. })));
    create(1 << 17).unwrap();
}

#[test]
fn staging_does_not_grow_with_a_push_or_a_pull() {
    const LEN: usize = 20 << 20;
    let gpu = gpu!();
    let before = allocated(&gpu);
    let client = join(&start(&gpu, ParameterServer::builder().shards(1)));
    client.create(TableSpec::dense("w", vec![0.0_f32; LEN], Sgd::new(1.0))).unwrap();
    let gradient: Vec<f32> = noise(1, 1021).into_iter().cycle().take(LEN).collect();
    client.push("w", gradient.clone(), Version::new(0)).unwrap();
    let weights = values(client.pull("w"));
    assert!(weights.iter().zip(gradient).all(|(weight, gradient)| *weight == -gradient));
    assert!(allocated(&gpu) - before <= 4 * LEN as u64 + STAGING + MIB);
}

#[test]
fn a_row_table_that_is_cleared_gives_its_memory_back() {
    let gpu = gpu!();
    let client = join(&start(&gpu, ParameterServer::builder()));
    let fill_and_clear = |table: usize| {
        client.create(TableSpec::rows(table, 1024, INIT, Sgd::default())).unwrap();
        client.assign_rows(table, (0..1024).collect::<Vec<u64>>(), noise(0, 1 << 20)).unwrap();
        client.clear(table).unwrap();
        client.pull_rows(table, [0]).unwrap();
        allocated(&gpu)
    };
    let [.., middle, _, _, last] = [0, 1, 2, 3, 4, 5].map(fill_and_clear);
    assert!(last < middle + (1 << 20), "{middle} {last}");
}

/// A software adapter's memory is the process's, so a limit on that makes its allocations really fail.
#[cfg(target_os = "linux")]
#[test]
fn running_out_of_device_memory_is_a_typed_error_for_every_caller() {
    use std::process::Command;

    const IN_CHILD: &str = "PARAMSERVE_TEST_IS_CHILD";
    let gpu = gpu!();
    if !gpu.is_software() {
        return;
    }
    if std::env::var_os(IN_CHILD).is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again
            .args(["--exact", std::thread::current().name().unwrap()])
            .env(IN_CHILD, "1")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && report.contains("1 passed"), "{output:?}");
    }

    let client = join(&start(&gpu, ParameterServer::builder().shards(1)));
    client.create(TableSpec::rows("rows", 1024, INIT, Adam::default())).unwrap();
    let grow = |batch: u64| {
        let keys: Vec<u64> = (256 * batch..256 * (batch + 1)).collect();
        client.assign_rows("rows", keys, vec![1.0_f32; 256 * 1024])
    };
    grow(0).unwrap();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let used = status.lines().find_map(|line| line.strip_prefix("VmData:")?.strip_suffix("kB"));
    // Too little for one more of the allocator's blocks, and enough for the host's small allocations.
    let limit = 1024 * used.unwrap().trim().parse::<u64>().unwrap() + 48 * MIB;
    let arguments = [format!("--pid={}", std::process::id()), format!("--data={limit}")];
    assert!(Command::new("prlimit").args(arguments).status().unwrap().success());

    let error = (1..500).find_map(|batch| grow(batch).err()).unwrap();
    for error in [error, client.pull_rows("rows", [0]).unwrap_err()] {
        assert!(matches!(error, Error::Device { fault: DeviceFault::OutOfMemory, .. }), "{error}");
        assert!(error.to_string().contains("or the CPU"));
    }
}
