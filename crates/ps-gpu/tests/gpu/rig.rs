//! Runs one test body on both backends.

use std::io::Write;
use std::sync::Arc;

use ps_coordinator::{ParameterServer, ServerBuilder};
use ps_gpu::*;
use ps_worker::Client;

pub(crate) type Server = Arc<ParameterServer>;

pub(crate) fn open() -> Option<Gpu> {
    let error = match Gpu::open(None) {
        Ok(gpu) => return Some(gpu),
        Err(error) => error,
    };
    assert!(std::env::var_os("PARAMSERVE_REQUIRE_GPU").is_none(), "{error}");
    // The test harness would swallow `eprintln!`.
    let test = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {error}", test.name().unwrap());
    None
}

pub(crate) fn start(gpu: &Gpu, builder: ServerBuilder) -> Server {
    Arc::new(builder.start_on(|shard| Ok(Box::new(gpu.backend(shard)?))).unwrap())
}

pub(crate) fn join(server: &Server) -> Client {
    Client::join(server.clone(), "a").unwrap()
}

/// `body` must give the same values, within 1e-5, on `server` and on a CPU server like it.
pub(crate) fn assert_agrees(what: &str, server: &Server, body: impl Fn(&Server) -> Vec<f32>) {
    let cpu = ParameterServer::builder().consistency(server.stats().unwrap().consistency);
    assert_close(what, &body(server), &body(&Arc::new(cpu.start().unwrap())));
}

pub(crate) fn assert_close(what: &str, actual: &[f32], expected: &[f32]) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= 1e-5,
            "{what}, value {index}: {actual}, not {expected}"
        );
    }
}

pub(crate) fn noise(seed: u64, len: usize) -> Vec<f32> {
    (0..len as u64).map(|index| (seed::derive(seed, index) % 2001) as f32 / 1000.0 - 1.0).collect()
}

pub(crate) fn values(weights: Result<Weights>) -> Vec<f32> {
    weights.unwrap().values.into_vec().unwrap()
}

pub(crate) const INIT: RowInit = RowInit::Uniform { bound: 0.5, seed: 1 };

/// Pushes noise for `steps` steps to a dense table of each length and a row table of each width,
/// with keys that repeat, and returns all of their weights.
pub(crate) fn train(
    server: &Server,
    optimizer: Optimizer,
    lengths: &[usize],
    steps: u64,
) -> Vec<f32> {
    let client = join(server);
    let widths = || lengths.iter().copied().filter(|width| (1..1000).contains(width));
    for &len in lengths {
        client.create(TableSpec::dense(len, noise(0, len), optimizer)).unwrap();
    }
    for width in widths() {
        client
            .create(
                TableSpec::rows(format!("rows {width}"), width, INIT, optimizer).expire_after(7),
            )
            .unwrap();
    }
    for step in 0..steps {
        let (version, keys) = (Version::new(step), [step % 5, 9, step / 3 + 10, 9, u64::MAX]);
        let dense = lengths.iter().map(|&len| client.update(len, noise(step + 1, len), &version));
        let rows = widths().map(|width| {
            client.update(
                format!("rows {width}"),
                Gradients::rows(keys, noise(step + 1, 5 * width)),
                version.clone(),
            )
        });
        client.start_push(Push::new(client.step(), dense.chain(rows))).wait().unwrap();
    }
    let keys: Vec<u64> = (0..50).chain([u64::MAX, 9]).collect();
    let dense = lengths.iter().flat_map(|&len| values(client.pull(len)));
    dense
        .chain(
            widths()
                .flat_map(|width| values(client.pull_rows(format!("rows {width}"), keys.clone()))),
        )
        .collect()
}
