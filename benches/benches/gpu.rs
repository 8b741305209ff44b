//! The kernels of the best adapter beside a copy and an upload, and whole requests through it.

use std::time::Instant;

use criterion::Throughput;
use ps_benches::{keys, noise};
use ps_coordinator::gpu::Gpu;
use ps_coordinator::gpu::advanced::Workbench;
use ps_coordinator::{Adam, ParameterServer, Result, RowInit, TableSpec, Tensor};
use ps_worker::Client;

const ROWS: usize = 1 << 14;
const WIDTH: usize = 256;

fn main() -> Result<()> {
    let gpu = match Gpu::open(None) {
        Ok(gpu) => gpu,
        Err(error) => {
            eprintln!("SKIPPED the GPU benchmarks: {error}");
            return Ok(());
        }
    };
    let mut criterion = ps_benches::criterion();
    let mut group =
        criterion.benchmark_group(if gpu.is_software() { "gpu (software)" } else { "gpu" });
    // `work` does something so many times, waits for the device, and returns the bytes that it moved.
    let mut measure = |name: &str, work: &mut dyn FnMut(u64) -> Result<u64>| {
        group.throughput(Throughput::Bytes(work(1)?)).bench_function(name, |bencher| {
            bencher.iter_custom(|times| {
                let start = Instant::now();
                work(times).unwrap();
                start.elapsed()
            });
        });
        Result::<()>::Ok(())
    };

    let mut bench = Workbench::new(&gpu, ROWS)?;
    measure("copy", &mut |times| bench.copy(times))?;
    measure("upload", &mut |times| bench.upload(times))?;
    for (name, optimizer) in Workbench::kernels() {
        measure(name, &mut |times| bench.step(&optimizer, times))?;
    }

    let client = Client::join(ParameterServer::builder().device(gpu.clone()).start()?, "bench")?;
    let (gradient, keys) = (Tensor::from(noise(1, ROWS * WIDTH)), keys(2, ROWS, 100_000));
    let version = client.create(TableSpec::dense("dense", gradient.clone(), Adam::default()))?;
    client.create(TableSpec::rows("rows", WIDTH, RowInit::Zeros, Adam::default()))?;
    let requests: [(&str, &dyn Fn() -> Result<()>); 4] = [
        ("push", &|| client.push("dense", gradient.clone(), &version).map(drop)),
        ("pull", &|| client.pull("dense").map(drop)),
        ("push rows", &|| {
            client.push_rows("rows", &keys[..], gradient.clone(), &version).map(drop)
        }),
        ("pull rows", &|| client.pull_rows("rows", &keys[..]).map(drop)),
    ];
    for (name, request) in requests {
        measure(name, &mut |times| {
            (0..times).try_for_each(|_| request())?;
            gpu.finish().map(|()| times * gradient.as_bytes().len() as u64)
        })?;
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
